// Says which GPUs can run code that was built for an architecture. A compute capability is written as one
// number, such as 86 for 8.6.
#pragma once

#include <compare>
#include <string>

namespace stallwatch {

struct Architecture {
  enum class Suffix {
    kNone,
    // With the suffix "f", the code uses features that end with its major version.
    kFamily,
    // With the suffix "a", the code uses features of this one capability.
    kExact,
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
