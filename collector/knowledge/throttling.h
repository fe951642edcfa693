// Interprets the bits by which NVML says why a GPU runs below its top clock.
#pragma once

#include <cstdint>
#include <string>

namespace stallwatch {

// Returns a text such as "the power cap, heat". The text is empty where nothing holds the clocks back but
// idleness or a chosen setting.
std::string DescribeThrottling(uint64_t throttle_reasons);
bool IsOnlyPowerCap(uint64_t throttle_reasons);

}  // namespace stallwatch
