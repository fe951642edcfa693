// Arithmetic that stays defined for any figure that a job or a damaged trace can supply.
#pragma once

#include <cstdint>

#include "proto/clock.h"

namespace stallwatch {

inline double Seconds(double nanoseconds) { return nanoseconds / kSecond; }

// Returns `value - base`, or 0 if that would be negative, as when two clock readings arrive out of order.
inline uint64_t SaturatingSub(uint64_t value, uint64_t base) { return value > base ? value - base : 0; }

// Rounds down to an integer from 0 to 2^62; NaN gives 0. A damaged trace can hold any figure, and C++ leaves
// the conversion of one that is out of range undefined.
inline uint64_t ClampToU64(double number) {
  constexpr uint64_t kLargest = uint64_t{1} << 62;
  if (number >= kLargest) return kLargest;
  return number > 0 ? static_cast<uint64_t>(number) : 0;
}

inline double Share(double part, double whole) { return whole > 0 ? part / whole : 0; }

}  // namespace stallwatch
