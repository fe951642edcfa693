// memory-growth: the memory of the training process, of its workers or of its GPU grows with every step.
//
// The detector splits the rank's memory history into quarters, and requires the least value of each to rise
// above that of the one before. It extrapolates to the nearest limit, and warns only if that is reached soon.
// It must not flag a cache or an allocator that levels off, nor memory that each step or epoch gives back.
#include <absl/strings/str_format.h>

#include <algorithm>
#include <ranges>

#include "collector/base/text.h"
#include "collector/diagnose/catalog.h"

namespace stallwatch {
namespace {

using Gauge = uint32_t MemoryPoint::*;

// Four parts give three slopes, which is enough to tell steady growth from a single jump.
constexpr size_t kParts = 4;
// Fewer readings, or readings over fewer steps, may show no more than the job's warming up.
constexpr size_t kMinPoints = 6;
constexpr uint64_t kMinStepsOfGrowth = 30;
// Each part must grow at this share of the overall rate. Growth that levels off is a cache or an allocator
// settling.
constexpr double kMinShareOfOverallSlope = 0.4;
// A job may well end before it reaches a limit that is further off than this, so that gets only a note.
constexpr double kMaxSecondsLeftForWarning = 12 * 3600;
constexpr double kMib = 1 << 20;

struct Growth {
  MemoryPoint from;
  MemoryPoint to;
  double mib = 0;
};

// Returns by how much the largest rise that was never given back exceeds the second largest. A first
// validation or checkpoint takes memory once, and that is no part of a leak.
double SingleJumpMib(std::span<const MemoryPoint> points, Gauge gauge, const Growth& growth) {
  Peaks rises;
  uint32_t later_floor = growth.to.*gauge;
  for (const MemoryPoint& point : std::views::reverse(points)) {
    if (point.step >= growth.to.step || point.step < growth.from.step || point.*gauge >= later_floor)
      continue;
    rises.Add(later_floor - point.*gauge);
    later_floor = point.*gauge;
  }
  return rises.first - rises.second;
}

// Compares the least value of each part, since memory that a step or an epoch gives back has not grown.
std::optional<Growth> SteadyGrowth(std::span<const MemoryPoint> points, Gauge gauge, double min_mib) {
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
  if (growth.mib - SingleJumpMib(points, gauge, growth) < min_mib) return std::nullopt;
  for (size_t part = 1; part < kParts; ++part) {
    if (slope(floors[part - 1], floors[part]) < kMinShareOfOverallSlope * slope(growth.from, growth.to))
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

Finding DescribeGrowth(const Rank& rank, const Pool& pool, const Growth& growth) {
  const double now_mib = rank.memory.back().*pool.gauge;
  double room_mib = rank.pulse.available_mib();
  const char* limit = rank.pulse.limited_by_cgroup() ? "the cgroup's" : "the machine's";
  if (pool.gauge == &MemoryPoint::gpu_mib) {
    room_mib = rank.Device() != nullptr ? rank.Device()->memory_mib() - now_mib : 0;
    limit = "the GPU's";
  }
  const double seconds_left =
      Share(room_mib, Share(growth.mib, Seconds(SaturatingSub(growth.to.time_ns, growth.from.time_ns))));
  const double mib_a_step = Share(growth.mib, SaturatingSub(growth.to.step, growth.from.step));
  Finding finding{
      .id = catalog::kMemoryGrowth.id,
      .kind = Finding::Kind::kOngoing,
      .severity = seconds_left <= kMaxSecondsLeftForWarning ? Severity::kWarning : Severity::kNote,
      .subject = pool.name,
      .first_step = growth.from.step,
      .last_step = rank.memory.back().step,
      .message = absl::StrFormat("%s grows by %s a step, and is now %s", pool.name,
                                 FormatBytes(mib_a_step * kMib), FormatBytes(now_mib * kMib)),
      .help = pool.help};
  if (room_mib > 0) {
    finding.notes.push_back(absl::StrFormat(
        "at this rate it reaches %s limit in %s, at about step %s", limit, FormatDuration(seconds_left),
        FormatCount(finding.last_step + ClampToU64(Share(room_mib, mib_a_step)))));
  }
  return finding;
}

std::optional<Finding> DetectMemoryGrowth(const RankView& view) {
  const std::span<const MemoryPoint> points = view.rank.memory;
  for (const Pool& pool : kPools) {
    // The growth may have begun part of the way through, so ever shorter tails of the history are tried.
    for (size_t count = points.size(); count >= kMinPoints; count /= 2) {
      if (const auto growth =
              SteadyGrowth(points.last(count), pool.gauge, view.thresholds().memory_growth_mib)) {
        return DescribeGrowth(view.rank, pool, *growth);
      }
    }
  }
  return std::nullopt;
}

}  // namespace

constexpr FindingType catalog::kMemoryGrowth = {
    .id = "memory-growth",
    .meaning = "Memory grows with every step.",
    .rule =
        "Over 30 steps or more, the least memory of the trainer, its workers or its GPU rises in each "
        "quarter, by 400 MiB from the first to the last (`STALLWATCH_GROWTH_MIB`), not counting a single "
        "jump. It is a warning if the "
        "limit would be reached within 12 hours.",
    .fixes =
        "Keep `.item()` or `.detach()` of outputs and losses, not the tensors. In data sets, hold large "
        "lists as NumPy arrays: forked workers copy every Python object that they read.",
    .detectors = {{.pace = Pace::kDeliberate, .of_rank = DetectMemoryGrowth, .order = 200}},
};

}  // namespace stallwatch
