#include "collector/live/gpu/launch_meter.h"

#include <absl/container/btree_map.h>

#include <algorithm>
#include <utility>

namespace stallwatch {
namespace {

// There is room for all rows of all threads, and for as many ids again for CUPTI's names.
constexpr size_t kMaxIds = 2 * SharedProcess::kMaxThreads * LaunchTable::kRows;

}  // namespace

void LaunchMeter::Define(uint32_t own_id, uint32_t trace_id) {
  if (own_id != 0 && trace_ids_.size() < kMaxIds) trace_ids_[own_id] = trace_id;
}

uint32_t LaunchMeter::TraceId(uint32_t own_id) const {
  const auto found = trace_ids_.find(own_id);
  return found != trace_ids_.end() ? found->second : 0;
}

pb::Launches LaunchMeter::Take(bool is_last) {
  absl::btree_map<std::pair<uint32_t, uint32_t>, uint64_t> totals;  // The key is the kernel and the mark.
  // Reading the table of an unused slot would make its page take memory.
  const size_t slots = shared_.UsedThreads().size();
  for (uint32_t slot = 0; slot < slots; ++slot) {
    const LaunchTable& table = shared_.cuda.launches[slot];
    const uint32_t last_row = std::min(table.last_row.load(), LaunchTable::kRows - 1);
    if (taken_[slot].size() <= last_row) taken_[slot].resize(last_row + 1);
    for (uint32_t row = 0; row <= last_row; ++row) {
      const uint32_t own_id = LaunchTable::KernelId(slot, row);
      if (!is_last && !trace_ids_.contains(own_id)) continue;
      for (uint32_t mark = 0; mark < LaunchTable::kMarks; ++mark) {
        const uint32_t count = table.counts[row][mark].load(std::memory_order_relaxed);
        const uint32_t added = count - taken_[slot][row][mark];
        taken_[slot][row][mark] = count;
        if (added != 0) totals[{TraceId(own_id), mark}] += added;
      }
    }
  }
  pb::Launches launches;
  for (const auto& [key, count] : totals) {
    pb::KernelTotal& total = *launches.add_kernels();
    total.set_kernel(key.first);
    total.set_mark(key.second);
    total.set_count(count);
  }
  return launches;
}

std::vector<uint32_t> LaunchMeter::Unfinished() const {
  uint32_t room[LastLaunches::kKept];
  std::vector<uint32_t> kernels;
  for (const uint32_t own_id : shared_.cuda.last_launches.ReadUnfinished(room))
    kernels.push_back(TraceId(own_id));
  return kernels;
}

}  // namespace stallwatch
