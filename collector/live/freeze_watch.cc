#include "collector/live/freeze_watch.h"

#include <unistd.h>

#include "collector/base/numbers.h"
#include "collector/live/observe/resources.h"

namespace stallwatch {
namespace {

// A shorter pause makes no slow step.
constexpr uint64_t kMinFreeze = 400 * kMillisecond;

}  // namespace

Gap GapMeter::Take(uint64_t slept_ns) {
  Gap gap{.begin_ns = last_ns_, .end_ns = NowNs()};
  last_ns_ = gap.end_ns;
  const uint64_t unplanned_ns = SaturatingSub(gap.end_ns - gap.begin_ns, slept_ns);
  const uint64_t busy_ns = OwnCpuNs() + RunQueueNs(getpid(), getpid());
  const uint64_t lost_ns = SaturatingSub(unplanned_ns, SaturatingSub(busy_ns, busy_ns_));
  busy_ns_ = busy_ns;
  if (gap.begin_ns != 0 && lost_ns >= kMinFreeze) gap.lost_ns = lost_ns;
  return gap;
}

bool FreezeWatch::AddGap(const Gap& gap, uint64_t thread_cpu_ns) {
  const uint64_t used_ns = SaturatingSub(thread_cpu_ns, thread_cpu_ns_);
  thread_cpu_ns_ = thread_cpu_ns;
  if (gap.lost_ns == 0 || used_ns > gap.lost_ns / 2) return false;
  frozen_ns_ += gap.lost_ns;
  return true;
}

uint64_t FreezeWatch::TakeFrozenNs() {
  const uint64_t frozen_ns = frozen_ns_;
  frozen_ns_ = 0;
  return frozen_ns;
}

}  // namespace stallwatch
