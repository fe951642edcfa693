// missed-speedup: the GPU sets the pace, and a setting or a fused operator would make it much faster.
//
// These are notes, since float32 and plain attention may be meant. The gain is that of the operators
// concerned, by their kernels' measured times, and ends where the host would set the pace. The detector must
// not advise what the job does already, or what its GPU has no hardware for.
#include <absl/strings/str_format.h>

#include <algorithm>

#include "collector/base/text.h"
#include "collector/diagnose/catalog.h"
#include "collector/diagnose/support/work_cost.h"
#include "collector/knowledge/tensor_types.h"
#include "collector/timeline/gpu_load.h"
#include "collector/timeline/lines.h"

namespace stallwatch {
namespace {

constexpr double kMinBusyShareToAdvise = 0.8;
constexpr double kMinGainToAdvise = 1.3;
// Libraries come nearer to the peak of float32 than to that of tensor cores, which need larger shapes.
constexpr double kShareOfTensorCoresReached = 0.7;
constexpr double kLeastKernelNs = 5 * kMicrosecond;
// With shorter sequences, the scores are no larger than the query.
constexpr double kMinLengthOfScores = 128;
// Fused attention forms the scores again in backward, and so does seven products in place of six. It reaches
// about this share of the rate of a large product.
constexpr double kWorkOfFusedAttention = 7.0 / 6;
constexpr double kShareOfRateWhenFused = 0.6;

struct Saving {
  void Add(const StepCall& call, double own_ns) {
    ns += own_ns;
    if (!call.IsBackward() && (costliest == nullptr || call.total_ns > costliest->total_ns))
      costliest = &call;
  }

  double ns = 0;  // of the operators concerned
  double saved_ns = 0;
  const StepCall* costliest = nullptr;  // in forward
};

std::optional<StepWork> WorkOfBusyGpu(const RankView& view) {
  if (!view.rank.UsesGpu() || view.rank.Device() == nullptr) return std::nullopt;
  const GpuLoad load = MeasureGpuLoad(view.rank, view.window());
  return load.ShareOf(load.BusyNs()) >= kMinBusyShareToAdvise ? TimedWork(view) : std::nullopt;
}

// Returns the cost as a note, if the gain is large.
std::optional<Cost> JudgeSaving(const RankView& view, const StepWork& work, const Saving& saving) {
  std::optional<Cost> cost = JudgeSavedWork(view, work, saving.saved_ns);
  if (!cost || Share(cost->lost_ns, view.window().TrainingNs()) < 1 - 1 / kMinGainToAdvise)
    return std::nullopt;
  cost->severity = Severity::kNote;
  return cost;
}

Finding NoteOfSaving(const RankView& view, const StepWork& work, const Saving& saving, const Cost& cost,
                     const std::string& what) {
  Finding finding = LastingFinding(catalog::kMissedSpeedup, cost);
  finding.message = what + " " + DescribeShareOfStep(view.window(), InWindowNs(view, work, saving.ns));
  if (saving.costliest != nullptr)
    finding.location = PlaceOf(view.stacks(), saving.costliest->call->stack(), Blame::kInnermost);
  return finding;
}

// Sums what the calls on float32 tensors would save in the faster arithmetic.
Saving SavingOf(Arithmetic faster, const pb::GpuDevice& gpu, const StepWork& work) {
  const double bytes_per_s =
      PeakBytesPerSecond(gpu).value_or(INFINITY) * (faster == Arithmetic::kTf32 ? 1 : 2);
  Saving saving;
  for (const StepCall& call : work.calls) {
    if (!call.facts->work || call.facts->work->type != kFloat32Type || call.IsUpdate()) continue;
    // cuDNN's use of TF32 is another setting, and attention in float32 has none.
    if (faster == Arithmetic::kTf32 && call.facts->work->family != OperatorWork::kProduct) continue;
    const double reached = call.arithmetic == Arithmetic::kFloat32 ? kShareOfTensorCoresReached : 1;
    const double factor =
        reached * Share(FactorOverFloat32(gpu, faster), FactorOverFloat32(gpu, call.arithmetic));
    if (factor <= 1 || call.facts->work->is_grouped) continue;
    const double faster_ns =
        std::max({call.total_ns / factor, call.bytes / bytes_per_s * kSecond, call.count * kLeastKernelNs});
    saving.Add(call, call.total_ns);
    saving.saved_ns += std::max(0.0, call.total_ns - faster_ns);
  }
  return saving;
}

std::optional<Finding> DetectFullPrecision(const RankView& view) {
  const std::optional<StepWork> work = WorkOfBusyGpu(view);
  if (!work) return std::nullopt;
  const pb::GpuDevice& gpu = *view.rank.Device();
  const bool has_bfloat16 = FactorOverFloat32(gpu, Arithmetic::kBfloat16) > 0;
  const Saving by_half = SavingOf(has_bfloat16 ? Arithmetic::kBfloat16 : Arithmetic::kFloat16, gpu, *work);
  const Saving by_tf32 = SavingOf(Arithmetic::kTf32, gpu, *work);
  const std::optional<Cost> of_half = JudgeSaving(view, *work, by_half);
  const std::optional<Cost> of_tf32 = JudgeSaving(view, *work, by_tf32);
  const std::string autocast = has_bfloat16 ? "`torch.autocast(\"cuda\", torch.bfloat16)`"
                                            : "`torch.autocast(\"cuda\")` and a GradScaler";
  if (of_tf32) {
    Finding finding =
        NoteOfSaving(view, *work, by_tf32, *of_tf32, "float32 products without tensor cores take");
    finding.subject = "precision";
    finding.notes.emplace_back("TF32 keeps 10 of a factor's 23 bits, which changes the numbers slightly");
    if (of_half) {
      const uint64_t step_ns = view.window().TrainingNs();
      finding.notes.push_back(
          absl::StrFormat("mixed precision, by %s, changes them more, and would make steps up to %s faster",
                          autocast, FormatFactor(Share(step_ns, step_ns - of_half->lost_ns))));
    }
    Advise(finding, view, *of_tf32, "allow TF32 with `torch.set_float32_matmul_precision(\"high\")`");
    return finding;
  }
  if (!of_half) return std::nullopt;
  Finding finding =
      NoteOfSaving(view, *work, by_half, *of_half, "products and convolutions of float32 tensors take");
  finding.subject = "precision";
  finding.notes.emplace_back("half precision changes the numbers, so compare the loss before and after");
  Advise(finding, view, *of_half, "use mixed precision, by " + autocast);
  return finding;
}

// Attention's scores are the input of a softmax, and the first factor of a batch of products.
struct Scores {
  bool Describe(const pb::Argument& tensor) const {
    return tensor.sizes_size() >= 3 && ElementsOf(tensor) == elements &&
           SizeOf(tensor, -1) * SizeOf(tensor, -2) == queries * keys;
  }
  bool ComeFrom(const OperatorWork& product) const {
    return product.rows * product.columns == queries * keys && product.batch * queries * keys == elements;
  }
  auto operator<=>(const Scores&) const = default;

  double elements;
  double queries;
  double keys;
};

std::vector<Scores> FindScores(const StepWork& work) {
  std::vector<Scores> found;
  for (const StepCall& call : work.calls) {
    if (!call.call->name().ends_with("softmax") || call.call->arguments().empty()) continue;
    const pb::Argument& input = call.call->arguments(0);
    const Scores scores{ElementsOf(input), SizeOf(input, -2), SizeOf(input, -1)};
    if (scores.keys < kMinLengthOfScores || std::ranges::count(found, scores) > 0) continue;
    const auto weighs_values = [&](const StepCall& each) {
      return each.facts->work && !each.IsBackward() && scores.Describe(each.call->arguments(0));
    };
    const auto forms_scores = [&](const StepCall& each) {
      return each.facts->work && !each.IsBackward() && scores.ComeFrom(*each.facts->work);
    };
    if (std::ranges::any_of(work.calls, weighs_values) && std::ranges::any_of(work.calls, forms_scores))
      found.push_back(scores);
  }
  return found;
}

std::optional<Finding> DetectUnfusedAttention(const RankView& view) {
  const std::optional<StepWork> work = WorkOfBusyGpu(view);
  const std::vector<Scores> all_scores = work ? FindScores(*work) : std::vector<Scores>();
  if (!work || all_scores.empty()) return std::nullopt;
  Saving saving;
  double flops = 0;
  double best_rate = 0;
  bool has_fallen_back = false;
  for (const StepCall& call : work->calls) {
    if (call.total_ns > 0) best_rate = std::max(best_rate, call.flops / call.total_ns);
    // This operator's own kernels are those that scale and mask the scores.
    const bool is_fallback = call.call->name() == "aten::_scaled_dot_product_attention_math";
    const auto has_scores = [&](const Scores& scores) {
      return (call.facts->work && scores.ComeFrom(*call.facts->work)) ||
             std::ranges::any_of(call.call->arguments(),
                                 [&](const auto& each) { return scores.Describe(each); });
    };
    if (!is_fallback && std::ranges::none_of(all_scores, has_scores)) continue;
    has_fallen_back |= is_fallback;
    saving.Add(call, call.own_ns);
    flops += call.flops;
  }
  saving.saved_ns = saving.ns - Share(kWorkOfFusedAttention * flops, kShareOfRateWhenFused * best_rate);
  const std::optional<Cost> cost = JudgeSaving(view, *work, saving);
  if (!cost) return std::nullopt;
  Finding finding =
      NoteOfSaving(view, *work, saving, *cost, "attention that writes its scores to memory takes");
  finding.subject = "attention";
  finding.notes.emplace_back(
      "a fused kernel needs less memory too, and changes the numbers only by rounding");
  Advise(finding, view, *cost,
         has_fallen_back
             ? "`scaled_dot_product_attention` has found no fused kernel for its inputs: run it under "
               "`sdpa_kernel(SDPBackend.FLASH_ATTENTION)`, which says why"
             : "use `F.scaled_dot_product_attention`, `attn_implementation=\"sdpa\"`, or "
               "`need_weights=False`");
  return finding;
}

}  // namespace

constexpr FindingType catalog::kMissedSpeedup = {
    .id = "missed-speedup",
    .meaning =
        "The GPU sets the pace, and TF32, mixed precision or fused attention would make it much faster.",
    .rule =
        "The GPU is 80% busy, and by its kernels' times one of these would make steps 1.3 times as fast. "
        "This is "
        "always a note, since each changes the numbers.",
    .fixes =
        "Call `torch.set_float32_matmul_precision(\"high\")`, use `torch.autocast`, or replace attention "
        "that is "
        "written out with `F.scaled_dot_product_attention`.",
    .detectors = {{.pace = Pace::kDeliberate, .of_rank = DetectFullPrecision},
                  {.pace = Pace::kDeliberate, .of_rank = DetectUnfusedAttention}},
};

}  // namespace stallwatch
