#include "collector/live/freeze_watch.h"

#include <unistd.h>

#include <algorithm>

#include "collector/base/phases.h"
#include "collector/live/observe/resources.h"

namespace stallwatch {
namespace {

// A shorter pause makes no slow step.
constexpr uint64_t kShortestFreeze = 400 * kMillisecond;

}  // namespace

Gap GapMeter::Take(uint64_t slept_ns) {
  Gap gap{.begin_ns = last_ns_, .end_ns = NowNs()};
  last_ns_ = gap.end_ns;
  const uint64_t unplanned_ns = SaturatingSub(gap.end_ns - gap.begin_ns, slept_ns);
  const uint64_t busy_ns = OwnCpuNs() + RunQueueNs(getpid(), getpid());
  const uint64_t lost_ns = SaturatingSub(unplanned_ns, SaturatingSub(busy_ns, busy_ns_));
  busy_ns_ = busy_ns;
  if (gap.begin_ns != 0 && lost_ns >= kShortestFreeze) gap.lost_ns = lost_ns;
  return gap;
}

void FreezeWatch::AddGap(const Gap& gap, uint64_t thread_cpu_ns) {
  const uint64_t used_ns = SaturatingSub(thread_cpu_ns, thread_cpu_ns_);
  thread_cpu_ns_ = thread_cpu_ns;
  if (gap.lost_ns == 0 || used_ns > gap.lost_ns / 2) return;
  last_freeze_ = gap;
  frozen_ns_ += gap.lost_ns;
}

void FreezeWatch::Mark(pb::Record& record) const {
  if (!record.has_step() || last_freeze_.lost_ns == 0) return;
  const uint64_t begin_ns = SaturatingSub(record.time_ns(), Total(ToPhaseTimes(record.step().phase_ns())));
  const uint64_t shared_ns = SaturatingSub(std::min(record.time_ns(), last_freeze_.end_ns),
                                           std::max(begin_ns, last_freeze_.begin_ns));
  if (shared_ns > last_freeze_.lost_ns / 2) record.mutable_step()->set_frozen(true);
}

}  // namespace stallwatch
