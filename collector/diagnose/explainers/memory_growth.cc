// memory-growth: the memory of the training process, of its workers or of its GPU grows with every step.
//
// The detector looks for steady growth in the rank's memory history; see support/steady_growth.h. It
// extrapolates to the nearest limit, and warns only if that is reached soon. support/growth_cause.h says what
// grows. File descriptors that run out are reported under this id too, since kept tensors are their usual
// cause; see support/descriptor_growth.h.
#include <absl/strings/str_format.h>

#include "collector/base/text.h"
#include "collector/diagnose/catalog.h"
#include "collector/diagnose/support/descriptor_growth.h"
#include "collector/diagnose/support/growth_cause.h"
#include "collector/diagnose/support/lack_of_memory.h"
#include "collector/diagnose/support/steady_growth.h"
#include "collector/ledger/memory_use.h"

namespace stallwatch {
namespace {

// Fewer readings, or readings over fewer steps, may show no more than the job's warming up.
constexpr size_t kMinPoints = 6;
constexpr uint64_t kMinStepsOfGrowth = 30;
// A job with long steps may run out before that. Fewer will do if one line's tensors pile up and the end is
// near.
constexpr uint64_t kMinStepsOfSteepGrowth = 6;
constexpr double kMaxStepsLeftOfSteepGrowth = 100;

struct Pool {
  Gauge gauge;
  const char* name;
};

constexpr Pool kPools[] = {{&MemoryPoint::gpu_mib, "GPU memory"},
                           {&MemoryPoint::trainer_mib, "the training process's memory"},
                           {&MemoryPoint::workers_mib, "the loader workers' memory"}};

struct Room {
  double mib = 0;
  const char* whose_limit;
};

// Memory runs out at a step's peak, which is above what the gauge shows.
Room RoomOf(const RankView& view, const Pool& pool) {
  const Rank& rank = view.rank;
  if (pool.gauge != &MemoryPoint::gpu_mib)
    return {Share(rank.holders.host_latest().room_bytes, kMebibyte), rank.holders.host_latest().whose_limit};
  uint64_t used_bytes = rank.memory.back().gpu_mib * kMebibyte;
  if (const std::optional<MemoryUse> use = LatestMemory(view, rank.gpu.device.value_or(0))) {
    used_bytes = std::max(used_bytes, use->TensorBytes()) + use->kinds[HolderKind::kOutside] +
                 use->kinds[HolderKind::kOtherProcesses];
    // Kept tensors split the reserve, and a step's largest block needs its room in one piece.
    used_bytes += std::min(use->kinds[HolderKind::kReserve], use->LargestBlockOfStep());
  }
  const uint64_t limit_bytes = rank.Device() != nullptr ? rank.Device()->memory_mib() * kMebibyte : 0;
  return {Share(SaturatingSub(limit_bytes, used_bytes), kMebibyte), "the GPU's"};
}

MemoryDevice DeviceOfGauge(const Rank& rank, const Pool& pool) {
  return pool.gauge == &MemoryPoint::gpu_mib ? MemoryDevice(rank.gpu.device.value_or(0)) : std::nullopt;
}

GrowthCause CauseIn(const RankView& view, const Pool& pool, const Growth& growth) {
  if (pool.gauge == &MemoryPoint::workers_mib) return CauseOfGrowthInWorkers(view, growth);
  return CauseOfGrowth(view, DeviceOfGauge(view.rank, pool), growth);
}

// Outputs that are collected for an epoch's metric grow in every epoch, and are given back at its end.
bool HasGrownThisFarBefore(const RankView& view, const Pool& pool, const Growth& growth,
                           const MinGrowth& min) {
  constexpr double kMarginOverLastTime = 0.25;
  std::span<const MemoryPoint> before = view.rank.memory;
  before = before.first(std::ranges::lower_bound(before, growth.from.step, {}, &MemoryPoint::step) -
                        before.begin());
  if (before.empty()) return false;
  const auto highest = std::ranges::max_element(before, {}, pool.gauge);
  const std::optional<Growth> earlier =
      FindSteadyGrowth({before.begin(), highest + 1}, pool.gauge, {min.points, min.steps, min.amount / 2});
  return earlier && growth.from.*pool.gauge < *highest.*pool.gauge &&
         view.rank.memory.back().*pool.gauge <= *highest.*pool.gauge + kMarginOverLastTime * earlier->amount;
}

std::optional<Growth> FindLeak(const RankView& view, const Pool& pool, uint64_t min_steps) {
  const MinGrowth min{kMinPoints, min_steps, view.thresholds().memory_growth_mib};
  const std::optional<Growth> growth = FindSteadyGrowth(view.rank.memory, pool.gauge, min);
  if (!growth || HasGrownThisFarBefore(view, pool, *growth, min)) return std::nullopt;
  const bool is_of_rank = pool.gauge != &MemoryPoint::workers_mib;
  return is_of_rank && TablesShowNoLeak(view, DeviceOfGauge(view.rank, pool), *growth) ? std::nullopt
                                                                                       : growth;
}

Finding DescribeGrowth(const RankView& view, const Pool& pool, const Growth& growth) {
  const MemoryPoint& now = view.rank.memory.back();
  const Room room = RoomOf(view, pool);
  const double seconds_left = Share(room.mib, growth.PerSecond());
  const GrowthCause cause = CauseIn(view, pool, growth);
  Finding finding{
      .id = catalog::kMemoryGrowth.id,
      .kind = Finding::Kind::kOngoing,
      .severity = seconds_left <= kMaxSecondsLeftForWarning ? Severity::kWarning : Severity::kNote,
      .subject = pool.name,
      .first_step = growth.from.step,
      .last_step = now.step,
      .message = absl::StrFormat("%s grows by %s a step, and is now %s", pool.name,
                                 FormatMib(growth.PerStep()), FormatMib(now.*pool.gauge)),
      .help = cause.help};
  if (cause.line != nullptr) finding.location = *cause.line;
  if (!cause.note.empty()) finding.notes.push_back(cause.note);
  if (room.mib > 0) {
    const uint64_t steps_left = ClampToU64(Share(room.mib, growth.PerStep())) + 1;
    finding.notes.push_back(absl::StrFormat(
        "at this rate it reaches %s limit in %s (%s), at about step %s", room.whose_limit,
        FormatCount(steps_left, "step"), FormatDuration(seconds_left), FormatCount(now.step + steps_left)));
  }
  return finding;
}

std::optional<Finding> DetectMemoryGrowth(const RankView& view) {
  // A job that has run out has its error, which names the holder, and nothing is left to foretell.
  if (HasRunOutOnHost(view.rank) || HasRunOutOnGpu(view.rank)) return std::nullopt;
  for (const Pool& pool : kPools) {
    if (const std::optional<Growth> growth = FindLeak(view, pool, kMinStepsOfGrowth))
      return DescribeGrowth(view, pool, *growth);
    const std::optional<Growth> steep = FindLeak(view, pool, kMinStepsOfSteepGrowth);
    if (steep && RoomOf(view, pool).mib <= kMaxStepsLeftOfSteepGrowth * steep->PerStep() &&
        CauseIn(view, pool, *steep).line != nullptr)
      return DescribeGrowth(view, pool, *steep);
  }
  return std::nullopt;
}

}  // namespace

constexpr FindingType catalog::kMemoryGrowth = {
    .id = "memory-growth",
    .meaning = "Memory, or the number of open file descriptors, grows with every step.",
    .rule =
        "Over 30 steps or more, the least memory of the trainer, its workers or its GPU rises in each "
        "quarter, by 400 MiB from the first to the last (`STALLWATCH_GROWTH_MIB`), not counting a single "
        "jump. Six steps will do if one line's tensors pile up and the limit is within 100 steps. Batches "
        "that grow do not count, nor does growth that has been given back once before. It is a warning if "
        "the limit would be reached within 12 hours. The trainer's file descriptors are reported once they "
        "have grown in that way to half of their limit or to 4,096, or within one validation to three "
        "quarters of it.",
    .fixes =
        "Keep `.item()` or `.detach()` of outputs and losses, not the tensors. In data sets, hold large "
        "lists as NumPy arrays: forked workers copy every Python object that they read. `clone()` the "
        "batches that you keep, since each from a worker holds a descriptor. After `gc.disable()`, call "
        "`gc.collect()` now and then.",
    .detectors = {{.pace = Pace::kDeliberate, .of_rank = DetectMemoryGrowth, .order = 200},
                  {.pace = Pace::kUrgent, .of_rank = DetectDescriptorGrowth, .order = 201}},
    .evidence = {{Evidence::kSmallBlocks, WantsLinesOfSmallTensors}},
};

}  // namespace stallwatch
