#include <absl/strings/str_format.h>

#include <algorithm>

#include "collector/base/text.h"
#include "collector/diagnose/detectors.h"

namespace stallwatch {
namespace {

using Gauge = uint32_t MemoryPoint::*;

constexpr size_t kParts = 4;
constexpr size_t kMinPoints = 6;
constexpr uint64_t kMinStepsOfGrowth = 30;
// Growth that levels off is a cache or an allocator settling.
constexpr double kSlowestPart = 0.4;
constexpr double kHorizonSeconds = 12 * 3600;
constexpr double kMib = 1 << 20;

struct Growth {
  MemoryPoint from;
  MemoryPoint to;
  double mib = 0;
};

// Goes by the least value in each part, since what a step or an epoch gives back is no growth.
std::optional<Growth> SteadyGrowth(std::span<const MemoryPoint> points, Gauge gauge, double least_mib) {
  if (points.size() < kMinPoints ||
      SaturatingSub(points.back().step, points.front().step) < kMinStepsOfGrowth)
    return std::nullopt;
  std::vector<MemoryPoint> floors;
  for (size_t part = 0; part < kParts; ++part) {
    const size_t begin = part * points.size() / kParts;
    floors.push_back(
        std::ranges::min(points.subspan(begin, (part + 1) * points.size() / kParts - begin), {}, gauge));
  }
  const auto slope = [&](const MemoryPoint& from, const MemoryPoint& to) {
    return Share(SaturatingSub(to.*gauge, from.*gauge), SaturatingSub(to.step, from.step));
  };
  const Growth growth{floors.front(), floors.back(),
                      static_cast<double>(SaturatingSub(floors.back().*gauge, floors.front().*gauge))};
  if (growth.mib < least_mib) return std::nullopt;
  for (size_t part = 1; part < kParts; ++part) {
    if (slope(floors[part - 1], floors[part]) < kSlowestPart * slope(growth.from, growth.to))
      return std::nullopt;
  }
  return growth;
}

struct Pool {
  Gauge gauge;
  const char* name;
  const char* help;
};

constexpr Pool kPools[] = {
    {&MemoryPoint::gpu_mib, "GPU memory",
     "look for a list or a sum that keeps tensors from each step: keep `.item()` or `.detach().cpu()` "
     "instead"},
    {&MemoryPoint::trainer_mib, "the training process's memory",
     "look for a list or a sum that keeps tensors from each step: keep `.item()`, or only the figures "
     "needed"},
    {&MemoryPoint::workers_mib, "the loader workers' memory",
     "look for a cache in the data set; forked workers also copy the Python lists that they read, so keep "
     "those in "
     "NumPy arrays or tensors"},
};

Finding Describe(const Rank& rank, const Pool& pool, const Growth& growth) {
  const double now_mib = rank.memory.back().*pool.gauge;
  const bool on_gpu = pool.gauge == &MemoryPoint::gpu_mib;
  const double room_mib = !on_gpu                    ? rank.pulse.available_mib()
                          : rank.Device() != nullptr ? rank.Device()->memory_mib() - now_mib
                                                     : 0;
  const double seconds_left =
      Share(room_mib, Share(growth.mib, Seconds(SaturatingSub(growth.to.time_ns, growth.from.time_ns))));
  const double mib_a_step = Share(growth.mib, SaturatingSub(growth.to.step, growth.from.step));
  Finding finding{.id = id::kMemoryGrowth,
                  .kind = Finding::Kind::kOngoing,
                  .severity = seconds_left <= kHorizonSeconds ? Severity::kWarning : Severity::kNote,
                  .subject = pool.name,
                  .first_step = growth.from.step,
                  .last_step = rank.memory.back().step,
                  .message = absl::StrFormat("%s grows by %s a step, and is now %s", pool.name,
                                             FormatBytes(mib_a_step * kMib), FormatBytes(now_mib * kMib)),
                  .help = pool.help};
  if (room_mib > 0) {
    finding.notes.push_back(
        absl::StrFormat("at this rate it reaches %s limit in %s, at about step %s",
                        on_gpu                           ? "the GPU's"
                        : rank.pulse.limited_by_cgroup() ? "the cgroup's"
                                                         : "the machine's",
                        FormatDuration(seconds_left),
                        FormatCount(finding.last_step + ClampToU64(Share(room_mib, mib_a_step)))));
  }
  return finding;
}

}  // namespace

std::optional<Finding> DetectMemoryGrowth(const RankView& view) {
  const std::span<const MemoryPoint> points = view.rank.memory;
  for (const Pool& pool : kPools) {
    // It may have begun part of the way through.
    for (size_t count = points.size(); count >= kMinPoints; count /= 2) {
      if (const auto growth =
              SteadyGrowth(points.last(count), pool.gauge, view.thresholds().memory_growth_mib)) {
        return Describe(view.rank, pool, *growth);
      }
    }
  }
  return std::nullopt;
}

}  // namespace stallwatch
