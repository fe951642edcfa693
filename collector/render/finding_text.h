// Findings as people read them. All text from the job is made safe for a terminal here.
#pragma once

#include <string>

#include "collector/diagnose/tracker.h"

namespace stallwatch {

enum class Colour { kOff, kOn };

// On only for a terminal, and unless NO_COLOR or TERM forbid it.
Colour ColourFor(int descriptor);

// "warning[slow-backward]: rank 1, step 6: backward takes ...", with no line end.
std::string FindingHeadline(const Timeline& timeline, const Finding& finding, Colour colour);

// The headline, and lines for the place, the notes and the help.
std::string FindingText(const Timeline& timeline, const Finding& finding, Colour colour);

// What is printed while the job runs.
std::string NoticeText(const Timeline& timeline, const Notice& notice, Colour colour);

}  // namespace stallwatch
