#pragma once

#include <cstdint>

#include "proto/clock.h"

namespace stallwatch {

inline double Seconds(double nanoseconds) { return nanoseconds / kSecond; }

// Never negative: two clock readings can arrive out of order.
inline uint64_t SaturatingSub(uint64_t value, uint64_t base) { return value > base ? value - base : 0; }

// Rounds down. A damaged trace can make any figure, and C++ leaves converting one out of range undefined.
inline uint64_t ClampToU64(double number) {
  constexpr uint64_t kLargest = uint64_t{1} << 62;
  return number >= kLargest ? kLargest : number > 0 ? static_cast<uint64_t>(number) : 0;
}

inline double Share(double part, double whole) { return whole > 0 ? part / whole : 0; }

}  // namespace stallwatch
