#include "collector/knowledge/throttling.h"

#include <absl/strings/str_join.h>
#include <nvml.h>

#include <utility>
#include <vector>

namespace stallwatch {

std::string DescribeThrottling(uint64_t throttle_reasons) {
  constexpr std::pair<uint64_t, const char*> kCauses[] = {
      {nvmlClocksEventReasonSwPowerCap, "the power cap"},
      {nvmlClocksEventReasonSwThermalSlowdown | nvmlClocksThrottleReasonHwThermalSlowdown, "heat"},
      {nvmlClocksThrottleReasonHwPowerBrakeSlowdown, "the power supply's brake"},
      {nvmlClocksThrottleReasonHwSlowdown, "a hardware slowdown"},
  };
  std::vector<const char*> causes;
  for (const auto& [bits, cause] : kCauses) {
    if (throttle_reasons & bits) causes.push_back(cause);
  }
  return absl::StrJoin(causes, ", ");
}

bool IsOnlyPowerCap(uint64_t throttle_reasons) {
  return DescribeThrottling(throttle_reasons & ~nvmlClocksEventReasonSwPowerCap).empty();
}

}  // namespace stallwatch
