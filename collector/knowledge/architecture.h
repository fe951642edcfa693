// Which GPUs can run code built for which architecture. A capability is one number: 86 for 8.6.
#pragma once

#include <compare>
#include <string>

namespace stallwatch {

struct Architecture {
  enum class Suffix {
    kNone,
    kFamily,  // "f": uses features that end with its major version
    kExact,   // "a": uses features of this one capability
  };

  int capability = 0;
  Suffix suffix = Suffix::kNone;

  auto operator<=>(const Architecture&) const = default;
};

bool CubinRunsOn(Architecture cubin, int capability);
bool PtxCompilesFor(Architecture ptx, int capability);

std::string FormatCapability(int capability);  // "8.6"
std::string SuffixLetter(Architecture architecture);

}  // namespace stallwatch
