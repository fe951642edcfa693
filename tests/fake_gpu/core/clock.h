// The stand-in's clock, and its ways of waiting.
//
// Simulated GPU time runs on the host's CLOCK_MONOTONIC, so all processes share it, and a test can compare it
// with the times that the job and the collector take.
#pragma once

#include <cstdint>
#include <ctime>
#include <limits>

namespace fake_gpu {

using Nanos = int64_t;

// kUnknown is later than any time, so "has it happened by now?" needs no special case.
inline constexpr Nanos kUnknown = std::numeric_limits<Nanos>::max();
inline constexpr Nanos kMicrosecond = 1'000;
inline constexpr Nanos kMillisecond = 1'000'000;
inline constexpr Nanos kSecond = 1'000'000'000;

inline Nanos Now(clockid_t clock = CLOCK_MONOTONIC) {
  timespec time{};
  clock_gettime(clock, &time);
  return time.tv_sec * kSecond + time.tv_nsec;
}

// The real driver burns a core while it waits, and a watcher must not take that for computing.
inline void SpinUntil(Nanos time) {
  while (Now() < time) {
  }
}

inline void SpinFor(Nanos duration) {
  if (duration > 0) SpinUntil(Now() + duration);
}

inline void SleepFor(Nanos duration) {
  const timespec time{duration / kSecond, duration % kSecond};
  nanosleep(&time, nullptr);
}

}  // namespace fake_gpu
