#pragma once

#include <string>

#include "collector/timeline/timeline.h"

namespace stallwatch {

// The latest snapshots of the ranks that are running. Threads with equal stacks are shown once.
std::string StacksText(const Timeline& timeline);

}  // namespace stallwatch
