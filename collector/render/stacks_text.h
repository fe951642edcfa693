// The text that `stallwatch stacks` prints.
#pragma once

#include <string>

#include "collector/timeline/timeline.h"

namespace stallwatch {

// Returns the latest stacks of every rank that is running. Threads with equal stacks are shown once.
std::string StacksText(const Timeline& timeline);

}  // namespace stallwatch
