// The manual page, the Markdown page and the shells' completions, all made from the table of commands.
#pragma once

#include <string>
#include <vector>

#include "tools/stallwatch/commands.h"

namespace stallwatch {

std::string MarkdownPage(const std::vector<Command>& commands);
std::string ManPage(const std::vector<Command>& commands);

std::string BashCompletion(const std::vector<Command>& commands);
std::string ZshCompletion(const std::vector<Command>& commands);

inline bool IsPositional(const Option& option) {
  return option.kind != Option::kFlag && option.kind != Option::kValue;
}

}  // namespace stallwatch
