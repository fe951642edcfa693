// What the bits mean by which NVML says why a GPU runs below its top clock.
#pragma once

#include <cstdint>
#include <string>

namespace stallwatch {

// "the power cap, heat". Empty where nothing holds the clocks back but idleness or a chosen setting.
std::string DescribeThrottling(uint64_t throttle_reasons);
bool IsOnlyPowerCap(uint64_t throttle_reasons);

}  // namespace stallwatch
