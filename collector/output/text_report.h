#pragma once

#include <string>
#include <vector>

#include "collector/output/finding_text.h"

namespace stallwatch {

// `shortfalls` say what part of the input could not be read.
std::string TextReport(const Timeline& timeline, const std::vector<Finding>& findings,
                       const std::vector<std::string>& shortfalls, Colour colour);

}  // namespace stallwatch
