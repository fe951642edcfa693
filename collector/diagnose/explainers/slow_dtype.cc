// slow-dtype: the job computes in a number format for which its device has little or no hardware.
//
// On a GPU, the signals are its compute capability and the names of the kernels, which spell out their types.
// Kernels are weighed by their time where that is known, and otherwise by their launches. The detector must
// not flag a job whose GPU mostly waits for the host, nor one that uses the format for a few kernels only.
//
// On a CPU, the signal is the rate of half-precision operators. The processor's features would not tell,
// since a library may be kept from using them.
#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_format.h>

#include <algorithm>

#include "collector/base/text.h"
#include "collector/diagnose/catalog.h"
#include "collector/diagnose/support/cost.h"
#include "collector/diagnose/support/sink_text.h"
#include "collector/diagnose/support/slow_calls.h"
#include "collector/diagnose/support/work_cost.h"
#include "collector/knowledge/architecture.h"
#include "collector/knowledge/tensor_types.h"
#include "collector/ledger/host_charges.h"
#include "collector/timeline/gpu_load.h"
#include "collector/timeline/gpu_time.h"
#include "collector/timeline/lines.h"

namespace stallwatch {
namespace {

// A smaller share is an odd operator, such as a metric in float64, and not the format of the model.
constexpr double kMinShareOfKernels = 0.3;

struct NumberFormat {
  const char* name;
  std::array<const char*, 4> kernel_name_parts;  // in lower case; the last ones may be null
  bool (*is_slow_on)(uint32_t capability);
  const char* help;
};

constexpr NumberFormat kNumberFormats[] = {
    {"bfloat16",
     {"bfloat16", "bf16"},
     [](uint32_t capability) { return capability < 80; },
     "use float16 with a GradScaler, or float32; `is_bf16_supported()` is true here only by emulation"},
    {"float16",
     {"c10::half", "hgemm"},
     [](uint32_t capability) { return capability < 53 || capability == 61; },
     "use float32"},
    {"float64",
     {"<double", "dgemm", "d884gemm", "f64f64"},
     [](uint32_t capability) { return capability % 10 != 0 || capability >= 120; },
     "use float32: call `.float()` on tensors that come from NumPy"},
};

std::optional<Finding> DetectSlowDtype(const RankView& view) {
  const Rank& rank = view.rank;
  const pb::GpuDevice* device = rank.Device();
  if (device == nullptr || device->capability() == 0) return std::nullopt;
  const StepAggregate& window = view.window();
  const GpuTotals gpu = CurrentTimes(view.rank);
  // A slow format costs nothing unless the GPU sets the pace.
  const uint64_t on_gpu_ns = BusyNs(view.rank);
  for (const NumberFormat& format : kNumberFormats) {
    if (!format.is_slow_on(device->capability())) continue;
    uint64_t all = 0;
    uint64_t matching = 0;
    for (const auto& [key, weight] : gpu.steps > 0 ? gpu.top_kernels : rank.gpu.launches) {
      const std::string name = absl::AsciiStrToLower(view.timeline.Kernel(key.first).name());
      const uint64_t amount = gpu.steps > 0 ? weight.ns : weight.count;
      all += amount;
      if (std::ranges::any_of(format.kernel_name_parts, [&](const char* part) {
            return part != nullptr && absl::StrContains(name, part);
          }))
        matching += amount;
    }
    const double share = Share(matching, all);
    const std::optional<Cost> cost = Judge(view, window, {ClampToU64(on_gpu_ns * share)});
    if (share < kMinShareOfKernels || !cost) continue;
    Finding finding = LastingFinding(catalog::kSlowDtype, *cost);
    finding.message = absl::StrFormat(
        "the job computes in %s, for which %s (capability %s) has little or no hardware", format.name,
        device->name(), FormatCapability(static_cast<int>(device->capability())));
    finding.location = PlaceThatCallsModel(view.stacks(), ChargeHost(view, window), pb::PHASE_FORWARD);
    if (const auto& lines = rank.gpu.lines[pb::PHASE_FORWARD]; !lines.empty())
      finding.location = PlaceOf(view.stacks(), lines.front().stack());
    finding.notes.push_back(absl::StrFormat("%s of the %s are in that format", FormatPercent(share),
                                            gpu.steps > 0 ? "kernels, by time," : "launches"));
    finding.help = format.help;
    return finding;
  }
  return std::nullopt;
}

std::optional<Finding> DetectHalfOnHost(const RankView& view) {
  const std::optional<StepWork> work = view.rank.UsesGpu() ? std::nullopt : TimedWork(view);
  if (!work) return std::nullopt;
  const std::vector<SlowCalls> all = FindSlowCalls(view, *work);
  const auto slow = std::ranges::find(all, SlowCause::kHalfOnHost, &SlowCalls::cause);
  const std::optional<Cost> cost =
      slow != all.end() ? JudgeSavedWork(view, *work, slow->lost_ns) : std::nullopt;
  if (!cost) return std::nullopt;
  Finding finding = LastingFinding(catalog::kSlowDtype, *cost);
  finding.message = absl::StrFormat("operators in %s, which this processor does not compute in, take %s",
                                    TypeName(slow->worst->facts->work->type),
                                    DescribeShareOfStep(view.window(), InWindowNs(view, *work, slow->ns)));
  DescribeSlowCalls(finding, view, *slow);
  Advise(finding, view, *cost, "on this CPU, use float32 and no autocast, which is also more exact");
  return finding;
}

}  // namespace

constexpr FindingType catalog::kSlowDtype = {
    .id = "slow-dtype",
    .meaning = "The job computes in a number format that this GPU or processor lacks hardware for.",
    .rule =
        "The GPU sets the pace, and much of its work is bfloat16 before capability 8.0, float16 on 6.1, or "
        "float64 on a GPU that is not made for it. On a CPU, products and convolutions in half precision "
        "lose a fifth of the time, and take 2.5 times what float32 would.",
    .fixes = "Use float16 with a GradScaler, or float32. On a CPU, use float32.",
    .detectors = {{.pace = Pace::kDeliberate, .of_rank = DetectSlowDtype, .order = 250},
                  {.pace = Pace::kDeliberate, .of_rank = DetectHalfOnHost, .order = 85}},
    .explains = {{&kSlowBackward, Reach::kSameRank}},
    .can_make_rank_late = true,
};

}  // namespace stallwatch
