// Words findings as people read them. Text that comes from the job may hold control characters, so all of it
// is made safe for a terminal here.
#pragma once

#include <string>

#include "collector/diagnose/tracker.h"

namespace stallwatch {

enum class Colour { kOff, kOn };

// Colour is on only for a terminal, and only if neither NO_COLOR nor TERM forbids it.
Colour ColourFor(int descriptor);

// Returns text such as "warning[slow-backward]: rank 1, step 6: backward takes ...", with no line end.
std::string FindingHeadline(const Timeline& timeline, const Finding& finding, Colour colour);

// Returns the headline, and lines for the place, the notes and the help.
std::string FindingText(const Timeline& timeline, const Finding& finding, Colour colour);

// Returns the alert that is printed while the job runs.
std::string NoticeText(const Timeline& timeline, const Notice& notice, Colour colour);

}  // namespace stallwatch
