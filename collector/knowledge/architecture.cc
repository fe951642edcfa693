#include "collector/knowledge/architecture.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

namespace stallwatch {
namespace {

// Code for a Jetson board runs nowhere else. Whether a board runs other code of its major version depends
// on the CUDA release, and gets the benefit of the doubt.
bool IsTegra(int capability) {
  constexpr int kTegra[] = {32, 53, 62, 72, 87, 101};
  return std::ranges::count(kTegra, capability) > 0;
}

bool LaterInFamily(int built_for, int capability) {
  return built_for / 10 == capability / 10 && built_for < capability && !IsTegra(built_for);
}

}  // namespace

bool CubinRunsOn(Architecture cubin, int capability) {
  // CUDA 13 renamed capability 10.1 to 11.0.
  const bool renamed = cubin.capability == 101 && capability == 110;
  if (cubin.capability == capability || renamed) return true;
  return cubin.suffix != Architecture::Suffix::kExact && LaterInFamily(cubin.capability, capability);
}

bool PtxCompilesFor(Architecture ptx, int capability) {
  return ptx.suffix == Architecture::Suffix::kNone ? ptx.capability <= capability
                                                   : CubinRunsOn(ptx, capability);
}

std::string FormatCapability(int capability) { return absl::StrCat(capability / 10, ".", capability % 10); }

std::string SuffixLetter(Architecture architecture) {
  if (architecture.suffix == Architecture::Suffix::kNone) return "";
  return architecture.suffix == Architecture::Suffix::kExact ? "a" : "f";
}

}  // namespace stallwatch
