#include "collector/diagnose/explainers/gpu_time.h"

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <vector>

#include "collector/knowledge/kernel_name.h"
#include "collector/timeline/lines.h"

namespace stallwatch {
namespace {

// A copy to the host and the wait for it take 10 to 20 us on an idle GPU, and a launch 2 to 10.
constexpr uint64_t kRoundTripNs = 25 * kMicrosecond;
constexpr uint64_t kLaunchNs = 15 * kMicrosecond;
// Steps whose length differs by more are not the steps that were timed.
constexpr double kMaxChange = 1.5;
constexpr double kMinShareOfCore = 0.1;

}  // namespace

GpuTotals CurrentTimes(const RankView& view) {
  const StepAggregate& window = view.window();
  const GpuTotals gpu = view.rank.gpu.Window();
  if (gpu.steps == 0) return {};
  const double change = Share(Share(gpu.span_ns, gpu.steps), window.PerStep(window.TrainingNs()));
  const bool is_recent = view.rank.gpu.recent.back().step() >= window.first_step;
  return is_recent || (change < kMaxChange && change > 1 / kMaxChange) ? gpu : GpuTotals();
}

double HostSlowness(const StepAggregate& window) {
  return 1 / std::max(kMinShareOfCore, 1 - Share(window.usage.run_queue_ns, window.usage.wall_ns));
}

uint64_t RoundTripsNs(const StepAggregate& window, uint64_t calls) {
  return ClampToU64(calls * kRoundTripNs * HostSlowness(window));
}

uint64_t WaitedInLaunchesNs(const StepAggregate& window) {
  const uint64_t in_launches_ns = Sum(window, [](const SampleKey& key) {
                                    return IsTrainingSample(key) && key.wait == pb::WAIT_LAUNCH;
                                  }).ns;
  return SaturatingSub(in_launches_ns,
                       ClampToU64(window.Count(pb::COUNTER_LAUNCHES) * kLaunchNs * HostSlowness(window)));
}

uint64_t WaitedNs(const StepAggregate& window) {
  return SaturatingSub(window.Count(pb::WAIT_GPU), RoundTripsNs(window, window.Count(pb::COUNTER_SYNCS))) +
         WaitedInLaunchesNs(window);
}

uint64_t BusyNs(const RankView& view) {
  const StepAggregate& window = view.window();
  const GpuTotals gpu = CurrentTimes(view);
  // A collective that waits for a peer is no work.
  const double share = Share(SaturatingSub(gpu.busy_ns, gpu.exposed_comm_ns), gpu.span_ns);
  return gpu.steps > 0 ? ClampToU64(share * window.TrainingNs()) : WaitedNs(window);
}

std::string DescribeLastKernels(const Timeline& timeline,
                                const google::protobuf::RepeatedField<uint32_t>& kernels) {
  constexpr size_t kMaxShown = 12;
  struct Entry {
    std::string name;
    bool is_torch;
    int count = 0;
  };
  std::vector<Entry> entries;  // newest first
  for (auto id = kernels.rbegin(); id != kernels.rend(); ++id) {
    const pb::KernelName& kernel = timeline.Kernel(*id);
    Entry entry{ShortKernelName(kernel.name()), kernel.library().find("/libtorch") != std::string::npos};
    const auto same = std::ranges::find(entries, entry.name, &Entry::name);
    ++(same != entries.end() ? *same : entries.emplace_back(std::move(entry))).count;
  }
  // An extension's kernel is likelier to be at fault than PyTorch's own, so those give way first.
  const size_t all = entries.size();
  for (size_t index = all; index-- > 0 && entries.size() > kMaxShown;) {
    if (entries[index].is_torch) entries.erase(entries.begin() + index);
  }
  entries.resize(std::min(entries.size(), kMaxShown));
  const std::string list =
      absl::StrJoin(entries.rbegin(), entries.rend(), ", ", [](std::string* text, const Entry& each) {
        *text += each.count > 1 ? absl::StrFormat("%s (%d times)", each.name, each.count) : each.name;
      });
  return all > entries.size() ? absl::StrFormat("%s, and %d others", list, all - entries.size()) : list;
}

}  // namespace stallwatch
