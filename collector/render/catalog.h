// What `stallwatch explain` says about each finding. docs/findings.md is made from it.
#pragma once

#include <span>
#include <string>
#include <string_view>

namespace stallwatch {

struct Explanation {
  std::string_view id;
  std::string_view meaning;
  std::string_view rule;
  std::string_view fixes;
};

std::span<const Explanation> Explanations();

}  // namespace stallwatch
