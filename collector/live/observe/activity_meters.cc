#include "collector/live/observe/activity_meters.h"

#include "collector/base/phases.h"
#include "collector/live/observe/proc.h"

namespace stallwatch {

UsageMeter::Usage UsageMeter::Take(std::span<const int> pids) {
  absl::flat_hash_map<int, Usage> totals;
  Usage used;
  for (const int pid : pids) {
    const std::optional<ProcStat> stat = StatFile(pid).Read();
    if (!stat || totals.contains(pid)) continue;
    const Usage now = {stat->cpu_ns, stat->reaped_children_cpu_ns, IoBytes(pid)};
    totals[pid] = now;
    if (const auto before = totals_.find(pid); before != totals_.end()) {
      used.cpu_ns += SaturatingSub(now.cpu_ns, before->second.cpu_ns);
      used.reaped_children_cpu_ns +=
          SaturatingSub(now.reaped_children_cpu_ns, before->second.reaped_children_cpu_ns);
      used.io_bytes += SaturatingSub(now.io_bytes, before->second.io_bytes);
    }
  }
  totals_ = std::move(totals);
  return used;
}

bool StackMeter::TakeChanged() {
  constexpr double kMinStationaryShare = 0.7;
  if (samples_.empty()) return false;
  const uint64_t before = usual_stack_;
  int total = 0;
  int max_count = 0;
  for (const auto& [stack, count] : samples_) {
    total += count;
    if (count <= max_count) continue;
    usual_stack_ = stack;
    max_count = count;
  }
  samples_.clear();
  return (before != 0 && before != usual_stack_) || Share(max_count, total) < kMinStationaryShare;
}

}  // namespace stallwatch
