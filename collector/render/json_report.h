// The JSON of `stallwatch report --json` and of the alert hooks. Programs rely on its keys, so a key may be
// added but never renamed or removed.
#pragma once

#include <string>
#include <vector>

#include "collector/diagnose/tracker.h"

namespace stallwatch {

// `read_problems` say what part of the input could not be read.
std::string JsonReport(const Timeline& timeline, const std::vector<const Rank*>& ranks,
                       const std::vector<Finding>& findings, const std::vector<std::string>& read_problems);

// Returns one line of JSON: the finding as in the report, with what has changed, when and where.
std::string NoticeJson(const Timeline& timeline, const Notice& notice, const std::string& folder);

}  // namespace stallwatch
