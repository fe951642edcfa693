#include "collector/diagnose/support/slow_calls.h"

#include <absl/container/btree_map.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <cmath>

#include "collector/base/text.h"
#include "collector/knowledge/tensor_types.h"
#include "collector/timeline/gpu_time.h"
#include "collector/timeline/lines.h"

namespace stallwatch {
namespace {

constexpr double kMinFactorWithCause = 2.5;
constexpr double kMinFactorWithoutCause = 10;
// No library multiplies matrices of integers, so a small factor is no accident. On a processor with AVX-512
// they took only 1.7 to 2.6 times as long as float32.
constexpr double kMinFactorOfIntegers = 1.5;
// Libraries reach about this share of a GPU's peak, on products of a good size.
constexpr double kUsualShareOfPeak = 0.65;
// These are the same for a core, of products and of all else. They are rounded medians from one machine.
constexpr double kUsualShareOfCoreInProducts = 0.85;
constexpr double kUsualShareOfCore = 0.55;
// One core reads memory at about this rate, and the slowest GPU in use for training at the second.
constexpr double kCoreBytesPerSecond = 10e9;
constexpr double kLeastGpuBytesPerSecond = 200e9;
// A call takes this long whatever its size, and on a CPU so does each product of a batch.
constexpr double kFixedCallNs = 8 * kMicrosecond;
constexpr double kFixedProductNs = 200;
// A smaller call says little of what a device can do.
constexpr double kMinFlopsOfYardstick = 1e7;
constexpr double kMaxSlownessOfQuietHost = 1.05;
constexpr int64_t kTensorCoreMultiple = 8;

class Yardstick {
 public:
  Yardstick(const RankView& view, std::span<const StepCall> calls) : rank_(view.rank) {
    // Each profile has the best of the measurements so far.
    const pb::Work& latest = rank_.work.profiles().back().record;
    const double slowness = HostSlowness(view.window());
    core_rate_ = latest.core_flops_per_s() / slowness;
    blas_rate_ = latest.has_blas_flops_per_s() ? latest.blas_flops_per_s() / slowness : core_rate_;
    for (const StepCall& call : calls) {
      if (call.flops < kMinFlopsOfYardstick * call.count || call.total_ns == 0) continue;
      double& best = best_rates_[call.arithmetic];
      best = std::max(best, call.flops / Seconds(call.total_ns));
    }
  }

  // Returns the time that the call should take, or nothing if the device's speed is unknown. On a CPU, that
  // is with so many threads.
  std::optional<double> UsualNs(const StepCall& call, double threads) const {
    const double rate = rank_.UsesGpu() ? GpuRate(call.arithmetic) : HostRate(call, threads);
    if (!(rate > 0)) return std::nullopt;
    const double products = rank_.UsesGpu() ? 0 : call.facts->work->batch;
    return std::max(call.flops / rate, call.bytes / BytesPerSecond(threads)) * kSecond +
           call.count * (kFixedCallNs + products * kFixedProductNs);
  }

 private:
  // A GPU that is not in the table is held to the best that it has done in this step.
  double GpuRate(Arithmetic arithmetic) const {
    const std::optional<double> peak =
        rank_.Device() != nullptr ? PeakFlopsPerSecond(*rank_.Device(), arithmetic) : std::nullopt;
    if (peak) return kUsualShareOfPeak * *peak;
    const auto best = best_rates_.find(arithmetic);
    return best != best_rates_.end() ? best->second : 0;
  }

  // Any other type is held to float32, which the job could use in its place.
  double HostRate(const StepCall& call, double threads) const {
    const OperatorWork::Family family = call.facts->work->family;
    const bool is_product = family == OperatorWork::kProduct;
    // Attention is made of MKL's products, and the rest is oneDNN's.
    const double most = is_product || family == OperatorWork::kAttention ? blas_rate_ : core_rate_;
    return (is_product ? kUsualShareOfCoreInProducts : kUsualShareOfCore) * most * threads /
           (call.arithmetic == Arithmetic::kFloat64 ? 2 : 1);
  }

  double BytesPerSecond(double threads) const {
    if (!rank_.UsesGpu()) return kCoreBytesPerSecond * std::sqrt(threads);
    const std::optional<double> peak =
        rank_.Device() != nullptr ? PeakBytesPerSecond(*rank_.Device()) : std::nullopt;
    return kUsualShareOfPeak * peak.value_or(kLeastGpuBytesPerSecond);
  }

  const Rank& rank_;
  double core_rate_ = 0;
  double blas_rate_ = 0;
  absl::btree_map<Arithmetic, double> best_rates_;
};

// The rows of a product's first factor come from the batch in forward, and may be any number.
bool HasOddSize(const StepCall& call) {
  const OperatorWork& work = *call.facts->work;
  const auto is_odd = [](double size) {
    return size > 8 * kTensorCoreMultiple && std::fmod(size, kTensorCoreMultiple) != 0;
  };
  return work.family == OperatorWork::kProduct && IsHalfType(work.type) &&
         (is_odd(work.inner) || is_odd(work.columns) || (call.IsBackward() && is_odd(work.rows)));
}

SlowCause CauseOf(const Rank& rank, const StepCall& call) {
  const OperatorWork& work = *call.facts->work;
  const pb::Work& record = call.profile->record;
  const bool is_off = rank.UsesGpu() ? record.cudnn_disabled() : record.onednn_disabled();
  if (work.family == OperatorWork::kConvolution && is_off) return SlowCause::kLibraryOff;
  if (!rank.UsesGpu() && IsHalfType(work.type)) return SlowCause::kHalfOnHost;
  if (!rank.UsesGpu() && IsIntegerType(work.type)) return SlowCause::kIntegers;
  if (call.facts->takes_fallback) return SlowCause::kFallback;
  return rank.UsesGpu() && HasOddSize(call) ? SlowCause::kOddSize : SlowCause::kUnknown;
}

// The fix for these changes all such calls, so they are judged together.
bool IsCauseOfAllCalls(SlowCause cause) {
  return cause == SlowCause::kHalfOnHost || cause == SlowCause::kLibraryOff;
}

// Returns nothing for a call that no yardstick fits.
std::optional<double> FactorOfSlowCall(const Rank& rank, const StepCall& call, SlowCause cause) {
  const OperatorWork& work = *call.facts->work;
  if (cause == SlowCause::kUnknown && (work.is_grouped || work.family == OperatorWork::kRecurrent))
    return std::nullopt;
  if (cause == SlowCause::kIntegers) return kMinFactorOfIntegers;
  // On a CPU, PyTorch chooses its own kernel for small convolutions on purpose.
  const bool may_be_meant =
      cause == SlowCause::kUnknown || (cause == SlowCause::kFallback && !rank.UsesGpu());
  return may_be_meant ? kMinFactorWithoutCause : kMinFactorWithCause;
}

// Returns the time of autocast's conversions. In forward they are the own time of the operator around a
// product.
double CastsNs(std::span<const StepCall> calls) {
  double ns = 0;
  for (const StepCall& call : calls) {
    const bool wraps_product = !call.facts->work && !call.facts->is_within_counted &&
                               ContainsAny(call.call->name(), {"aten::linear", "aten::matmul", "aten::conv"});
    if (wraps_product || (call.IsBackward() && call.call->name() == "aten::to")) ns += call.own_ns;
  }
  return ns;
}

absl::btree_map<SlowCause, SlowCalls> SlowCallsOfProfile(const RankView& view,
                                                         std::span<const StepCall> calls) {
  const Rank& rank = view.rank;
  const Yardstick yardstick(view, calls);
  const double threads = std::clamp<double>(rank.status.torch_threads(), 1, std::max(1.0, rank.info.cores()));
  absl::btree_map<SlowCause, SlowCalls> by_cause;
  absl::btree_map<SlowCause, double> limits_ns;
  for (const StepCall& call : calls) {
    if (!call.facts->work) continue;
    const SlowCause cause = CauseOf(rank, call);
    const std::optional<double> factor = FactorOfSlowCall(rank, call, cause);
    // Many calls are too small to be shared among threads, so a slow one must be slow even for one.
    const std::optional<double> usual_ns = yardstick.UsualNs(call, /*threads=*/1);
    if (!factor || !usual_ns || (call.total_ns < *factor * *usual_ns && !IsCauseOfAllCalls(cause))) continue;
    limits_ns[cause] += *factor * *usual_ns;
    SlowCalls& slow = by_cause[cause];
    slow.cause = cause;
    slow.ns += call.total_ns;
    slow.lost_ns += call.total_ns - yardstick.UsualNs(call, threads).value_or(0);
    slow.flops += call.flops;
    if (slow.worst == nullptr || call.total_ns > slow.worst->total_ns) slow.worst = &call;
  }
  if (const auto half = by_cause.find(SlowCause::kHalfOnHost); half != by_cause.end()) {
    const double casts_ns = CastsNs(calls);
    half->second.ns += casts_ns;
    half->second.lost_ns += casts_ns;
    limits_ns[SlowCause::kHalfOnHost] += casts_ns;
  }
  absl::erase_if(by_cause, [&](const auto& entry) { return entry.second.ns < limits_ns[entry.first]; });
  return by_cause;
}

}  // namespace

std::vector<SlowCalls> FindSlowCalls(const RankView& view, const StepWork& work) {
  const std::vector<std::span<const StepCall>> profiles = work.CallsByProfile();
  if (!work.has_times || profiles.empty()) return {};
  absl::btree_map<SlowCause, SlowCalls> sums = SlowCallsOfProfile(view, profiles.front());
  for (const std::span<const StepCall> calls : std::span(profiles).subspan(1)) {
    const absl::btree_map<SlowCause, SlowCalls> more = SlowCallsOfProfile(view, calls);
    absl::erase_if(sums, [&](const auto& entry) { return !more.contains(entry.first); });
    for (auto& [cause, sum] : sums) {
      sum.ns += more.at(cause).ns;
      sum.lost_ns += more.at(cause).lost_ns;
      sum.flops += more.at(cause).flops;
    }
  }
  // On a CPU, a call may have lost its core, so a slowness without a cause must show again on a quiet
  // machine.
  if (!view.rank.UsesGpu() && (profiles.size() == 1 || HostSlowness(view.window()) > kMaxSlownessOfQuietHost))
    sums.erase(SlowCause::kUnknown);
  std::vector<SlowCalls> found;
  for (const auto& [cause, sum] : sums) found.push_back(sum);
  std::ranges::stable_sort(found, std::greater(), &SlowCalls::lost_ns);
  return found;
}

void DescribeSlowCalls(Finding& finding, const RankView& view, const SlowCalls& slow) {
  const pb::Work::Call& call = *slow.worst->call;
  finding.location = PlaceOf(view.stacks(), call.stack(), Blame::kInnermost);
  finding.notes.push_back(absl::StrFormat(
      "they run at %s/s, where about %s/s is usual here; the worst is `%s` of %s",
      FormatFlops(Share(slow.flops, Seconds(slow.ns))),
      FormatFlops(Share(slow.flops, Seconds(slow.ns - slow.lost_ns))), call.name(), DescribeArguments(call)));
}

}  // namespace stallwatch
