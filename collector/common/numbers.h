#pragma once

#include <cstdint>

#include "proto/clock.h"

namespace stallwatch {

inline double Seconds(double nanoseconds) { return nanoseconds / kSecond; }

// Never negative: two clock readings can arrive out of order.
inline uint64_t Excess(uint64_t value, uint64_t base) { return value > base ? value - base : 0; }

inline double Share(double part, double whole) { return whole > 0 ? part / whole : 0; }

}  // namespace stallwatch
