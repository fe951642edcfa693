// NowNs() for the stepping thread's boundaries. Out of the cache, libc's and the kernel's clock code is a
// third of a hook's cost. So this reads it every few milliseconds, and counts the processor's ticks in
// between.
#pragma once

#include <cstdint>

#include "proto/clock.h"

namespace stallwatch::shim {

// Turns to ticks if the kernel keeps time by them, and so has found them steady and equal on all cores.
void PrepareStepClock();

// Follows `Source`, which has `Ticks()` and `Ns()`, to within about a microsecond.
template <typename Source>
class TickClock {
 public:
  static constexpr uint64_t kTicksBetweenReadings = 1 << 23;

  uint64_t NowNs() {
    const uint64_t passed = Source::Ticks() - ticks_;
    if (passed >= trusted_ticks_) [[unlikely]] {
      return Read();
    }
    return Extrapolate(passed);
  }

 private:
  static constexpr int kFractionBits = 24;

  uint64_t Extrapolate(uint64_t passed) const { return ns_ + (passed * ns_per_tick_ >> kFractionBits); }

  [[gnu::cold, gnu::noinline]] uint64_t Read() {
    constexpr uint64_t kLongestReading = 1 << 12;
    constexpr uint64_t kLongestGap = uint64_t{1} << (63 - kFractionBits);
    const uint64_t before = Source::Ticks();
    const uint64_t now_ns = Source::Ns();
    const uint64_t after = Source::Ticks();
    const uint64_t passed = after - ticks_;
    // An interrupted reading pairs nothing, and one soon after the last gives no rate.
    if (after - before > kLongestReading || passed < kTicksBetweenReadings) return now_ns;
    const uint64_t rate = now_ns - ns_ < kLongestGap ? ((now_ns - ns_) << kFractionBits) / passed : 0;
    // A rate serves once two gaps agree on it, which they do not across a suspension or a migration.
    const uint64_t change = rate > ns_per_tick_ ? rate - ns_per_tick_ : ns_per_tick_ - rate;
    trusted_ticks_ = change < rate >> 11 ? kTicksBetweenReadings : 0;
    ticks_ = after;
    ns_ = now_ns;
    ns_per_tick_ = rate;
    return now_ns;
  }

  uint64_t ticks_ = 0;
  uint64_t ns_ = 0;
  uint64_t ns_per_tick_ = 0;
  uint64_t trusted_ticks_ = 0;
};

struct ProcessorTicks {
  // Always 0 where they are not trusted, so that every call is a reading.
  static uint64_t Ticks() {
#if defined(__x86_64__)
    if (are_trusted) [[likely]] {
      return __builtin_ia32_rdtsc();
    }
#endif
    return 0;
  }
  static uint64_t Ns() { return NowNs(); }

  static inline constinit bool are_trusted = false;
};

using StepClock = TickClock<ProcessorTicks>;

}  // namespace stallwatch::shim
