// slow-backward: backward takes far longer than its forward pass can account for.
//
// The detector works in two stages. The ratio of the two phases raises a suspicion, which asks for a profile
// of one step's autograd nodes. The profile must then show something that can be fixed: a loop of slices,
// Python code inside backward, or one operator or kernel that is far out of proportion. The detector must not
// flag activation checkpointing, gradient penalties, several backward passes over one forward pass, or plain
// layers on a small batch, all of which raise the ratio in a healthy job.
#include <absl/strings/str_format.h>

#include <algorithm>

#include "collector/base/text.h"
#include "collector/diagnose/catalog.h"
#include "collector/diagnose/support/cost.h"
#include "collector/diagnose/support/missing_kernel.h"
#include "collector/diagnose/support/node_groups.h"
#include "collector/knowledge/kernel_name.h"
#include "collector/ledger/operator_lines.h"
#include "collector/timeline/gpu_load.h"
#include "collector/timeline/gpu_time.h"
#include "collector/timeline/lines.h"
#include "collector/timeline/step_time.h"

namespace stallwatch {
namespace {

// Backward usually takes twice as long as forward, and only the time beyond that counts as lost.
constexpr double kUsualBackwardFactor = 2;
// Some operators are just slower in reverse. With no loop or hook to blame, the ratio must therefore exceed
// the user's threshold by this further factor.
constexpr double kExtraFactorWithoutCause = 2.3;
// One kernel, or Python code, is the cause if it takes more of backward than all else together.
constexpr double kMinCauseShareOfBackward = 0.5;
// A GPU that idles less than this sets the pace, and the host's times then mean nothing.
constexpr double kMaxIdleShareOfBusyGpu = 0.3;
// A profile slows the job, so a single step is not enough to ask for one.
constexpr uint64_t kMinStepsToSuspect = 2;

struct Passes {
  double Factor() const { return Share(backward_ns, forward_ns); }

  uint64_t forward_ns = 0;
  uint64_t backward_ns = 0;
  bool on_gpu = false;
};

Passes MeasurePasses(const RankView& view) {
  const StepAggregate& window = view.window();
  // Several passes may go back over one forward pass.
  const double passes = std::max(1.0, Share(window.backward_passes, window.forward_passes));
  const GpuLoad load = view.rank.UsesGpu() ? MeasureGpuLoad(view.rank, window) : GpuLoad();
  if (load.HasPhases() && load.ShareOf(load.IdleNs()) < kMaxIdleShareOfBusyGpu) {
    const uint64_t forward_ns = load.math_ns[pb::PHASE_FORWARD] + load.shared_ns[pb::PHASE_FORWARD] +
                                load.unsure_ns[pb::PHASE_FORWARD];
    const uint64_t backward_ns = load.math_ns[pb::PHASE_BACKWARD];
    // Recomputation is at most one more forward pass, and a pass that makes a graph doubles what there is.
    const double work = passes * (window.graph_backward_ns > 0 ? 2 : 1);
    return {ClampToU64(forward_ns * work),
            SaturatingSub(backward_ns, window.recompute_ns > 0 ? forward_ns : 0), true};
  }
  // A backward pass with `create_graph=True` is differentiated in turn, so its time counts as forward.
  const uint64_t backward_ns =
      SaturatingSub(OwnNs(window, pb::PHASE_BACKWARD), window.recompute_ns + window.graph_backward_ns);
  return {ClampToU64(OwnNs(window, pb::PHASE_FORWARD) * passes) + window.graph_backward_ns, backward_ns};
}

// With a small batch these nodes write a whole gradient for little arithmetic, and nothing can be done about
// it.
bool IsPlainLayer(const std::string& node) {
  return ContainsAny(node, {"AddmmBackward", "MmBackward", "BmmBackward", "LinearBackward", "AccumulateGrad",
                            "TBackward", "CompiledFunctionBackward"});
}

// Returns the lines of hooks and of custom `backward` functions that autograd has called.
std::vector<Line> PythonInsideBackward(const RankView& view) {
  const Stacks& stacks = view.stacks();
  const auto keep = [&](const SampleKey& key) {
    if (!IsSampleOf(key, pb::PHASE_BACKWARD) || (stacks.Activities(key.stack) & kRecomputing) != 0)
      return false;
    for (const uint32_t index : stacks.FrameIndexes(key.stack)) {
      const pb::Frame& frame = stacks.FrameAt(index);
      if ((FrameActivities(frame.file(), frame.function()) & kDifferentiating) != 0) return false;
      if (stacks.OwnerOf(frame) <= Owner::kLibrary)
        return (stacks.Activities(key.stack) & kDifferentiating) != 0;
    }
    return false;
  };
  return TopLines(stacks, view.window(), keep);
}

// On a busy GPU a node's time is only that of its launches. This function therefore blames the kernel that
// takes most of backward, and the node that launches it. It returns the fix, if there is one.
std::optional<std::string> AddGpuEvidence(Finding& finding, const RankView& view, const Passes& passes) {
  const GpuTotals gpu = CurrentTimes(view.rank);
  if (gpu.steps == 0) {
    if (passes.Factor() < kExtraFactorWithoutCause * view.thresholds().backward_factor) return std::nullopt;
    return "find the slow kernel with STALLWATCH_GPU=always, or `detach` what needs no gradient";
  }
  uint32_t kernel = 0;
  Weight weight;
  for (const auto& [key, each] : gpu.top_kernels) {
    if (key.second != pb::PHASE_BACKWARD || each.ns <= weight.ns) continue;
    kernel = key.first;
    weight = each;
  }
  const std::string& name = view.timeline.Kernel(kernel).name();
  const double share = Share(weight.ns, gpu.phase_ns[pb::PHASE_BACKWARD]);
  const bool is_one_cause = share >= kMinCauseShareOfBackward && !IsMatrixKernel(name);
  if (!is_one_cause && passes.Factor() < kExtraFactorWithoutCause * view.thresholds().backward_factor)
    return std::nullopt;
  finding.notes.push_back(
      absl::StrFormat("%s is the kernel %s, launched %s a step", FormatPercent(share), ShortKernelName(name),
                      FormatCount(std::max<uint64_t>(weight.count / gpu.steps, 1), "time")));
  const pb::NodeProfile::Group* launcher = nullptr;
  for (const pb::NodeProfile::Group& group : view.rank.node_profile->groups()) {
    // A wrapper sees only the calls of cuBLAS and cuDNN, and not their kernels.
    const bool launches =
        IsMatrixKernel(name) && view.timeline.Kernel(kernel).library().empty()
            ? ContainsAny(group.name(), {"mmBackward", "MmBackward", "Convolution", "Rnn", "Attention"})
            : std::ranges::count(group.kernels(), kernel) > 0;
    if (launches && (launcher == nullptr || group.count() > launcher->count())) launcher = &group;
  }
  if (launcher != nullptr) {
    finding.location = PlaceOf(view.stacks(), launcher->stack(), Blame::kInnermost);
    finding.notes.push_back(absl::StrFormat("that line makes %s, which %s it",
                                            FormatCount(launcher->count(), launcher->name() + " node"),
                                            launcher->count() == 1 ? "launches" : "launch"));
  }
  return "use another operator or layout there, or `detach` what needs no gradient";
}

// Adds what the profile shows to the finding. Returns the fix, or nothing if there is nothing to fix.
std::optional<std::string> AddEvidence(Finding& finding, const RankView& view, const Passes& passes,
                                       const std::vector<Nodes>& groups, const Nodes& slicing) {
  const pb::NodeProfile& profile = *view.rank.node_profile;
  const bool is_loop = IsLoopOfSlices(view, slicing);
  if (!is_loop && passes.on_gpu) return AddGpuEvidence(finding, view, passes);
  // Unless the GPU is known to idle, a slow node cannot be told from one that waits in a full launch queue.
  if (groups.empty() ||
      (!is_loop && view.rank.UsesGpu() && !MeasureGpuLoad(view.rank, view.window()).HasPhases()))
    return std::nullopt;
  const Nodes& nodes = is_loop ? slicing : groups.front();
  if (nodes.line != nullptr) finding.location = *nodes.line;
  finding.notes.push_back(
      absl::StrFormat("%s is %s a step%s", FormatPercent(Share(nodes.ns, profile.backward_ns())),
                      FormatCount(nodes.count, nodes.name + " node"),
                      is_loop ? ", each with a gradient the size of the whole tensor" : ""));
  if (is_loop) return "slice once with `unbind` or `split` before the loop, and `stack` the results after it";

  const std::vector<Line> python = PythonInsideBackward(view);
  if (Share(Sum(python).ns, view.window().phase_ns[pb::PHASE_BACKWARD]) >= kMinCauseShareOfBackward) {
    // The costliest nodes are then only those that the hook happens to run in.
    finding.notes.pop_back();
    finding.notes.push_back("Python code runs inside backward: " + DescribeShares(view.timeline, python));
    finding.location = FirstPlace(python);
    return "make that hook or custom backward cheaper";
  }
  if (passes.Factor() < kExtraFactorWithoutCause * view.thresholds().backward_factor) return std::nullopt;
  if (IsPlainLayer(nodes.name)) return std::nullopt;
  if (nodes.name.starts_with("Embedding")) {
    // slow-optimizer judges that, with the optimizer's time, wherever a step's shapes are known.
    if (view.rank.work.IsCurrent(view.rank.history)) return std::nullopt;
    return "its gradient is as large as the table: try `sparse=True`";
  }
  return nodes.count >= kMinNodesOfLoop
             ? "replace the loop with one batched operation"
             : "use another operator or layout there, or `detach` what needs no gradient";
}

bool SuspectsBackward(const RankView& view) {
  const StepAggregate& window = view.window();
  const Passes passes = MeasurePasses(view);
  return window.steps >= kMinStepsToSuspect && passes.Factor() >= view.thresholds().backward_factor &&
         Share(passes.backward_ns, window.TrainingNs()) >= view.thresholds().warning_share / 2;
}

// Returns the time that slicing once would save, even if that leaves backward shorter than usual.
uint64_t SlicingNs(const RankView& view, const Nodes& slicing, const Passes& passes) {
  if (view.rank.UsesGpu()) return 0;
  return ClampToU64(std::min(1.0, Share(slicing.ns, view.rank.node_profile->backward_ns())) *
                    passes.backward_ns);
}

std::optional<Cost> JudgeBackward(const RankView& view, const Nodes& slicing, const Passes& passes) {
  const StepAggregate& window = view.window();
  const uint64_t outlier_ns = passes.on_gpu ? 0 : OutlierNs(window, pb::PHASE_BACKWARD);
  const double factor = Share(SaturatingSub(passes.backward_ns, outlier_ns), passes.forward_ns);
  if (SuspectsBackward(view) && factor >= view.thresholds().backward_factor) {
    const uint64_t excess_ns =
        SaturatingSub(passes.backward_ns, ClampToU64(kUsualBackwardFactor * passes.forward_ns));
    return Judge(view, window,
                 {passes.on_gpu ? excess_ns : ExposedNs(view.rank, window, excess_ns), outlier_ns});
  }
  // A slow forward pass hides the ratio, and the ledger takes the large gradients of slices for math.
  // Tiny ones are mostly dispatch, which `unbind` would not save.
  if (!IsLoopOfSlices(view, slicing) || Share(slicing.ns, slicing.count) < kMaxTinyOperatorNs)
    return std::nullopt;
  return Judge(view, window, {SlicingNs(view, slicing, passes), outlier_ns});
}

std::optional<Finding> DetectSlowBackward(const RankView& view) {
  if (!view.rank.node_profile) return std::nullopt;
  if (!SuspectsBackward(view) && !HasManySlices(*view.rank.node_profile)) return std::nullopt;
  const StepAggregate& window = view.window();
  const Passes passes = MeasurePasses(view);
  const std::vector<Nodes> groups = GroupNodes(view.stacks(), *view.rank.node_profile);
  const Nodes slicing = SlicingNodes(groups);
  const std::optional<Cost> cost = JudgeBackward(view, slicing, passes);
  if (!cost) return std::nullopt;

  Finding finding = LastingFinding(catalog::kSlowBackward, *cost);
  finding.phase = pb::PHASE_BACKWARD;
  const char* const clock = passes.on_gpu ? " on the GPU" : view.rank.UsesGpu() ? " on the host" : "";
  finding.message =
      absl::StrFormat("backward takes %s%s, %s forward", DescribeShareOfStep(window, passes.backward_ns),
                      clock, FormatFactor(passes.Factor()));
  std::optional<std::string> fix = AddEvidence(finding, view, passes, groups, slicing);
  if (!fix) return std::nullopt;
  const pb::NodeProfile::Group* const looping =
      IsLoopOfSlices(view, slicing) ? OperatorThatLoops(view, slicing) : nullptr;
  if (looping != nullptr) {
    // Another form of input takes other kernels in forward too, so its gain cannot be known.
    finding.help = absl::StrFormat(
        "the loop is inside `%s`: give it its input in another form, such as a padded batch in place of a "
        "packed sequence",
        looping->name());
    return finding;
  }
  fix = WithMissingKernel(finding, view, *fix);
  Advise(finding, view, *cost, *fix, std::max(cost->lost_ns, SlicingNs(view, slicing, passes)));
  return finding;
}

// A loop of slices costs most in backward, but its own line is in forward.
bool ClaimsSlowBackward(const KindOfTime& time) {
  return (time.phase == pb::PHASE_BACKWARD && time.account != Account::kGil) ||
         (time.is_in_loop && time.Computes());
}

}  // namespace

constexpr FindingType catalog::kSlowBackward = {
    .id = "slow-backward",
    .meaning = "Backward is out of proportion to forward.",
    .rule =
        "Backward, without recomputation and waits for peers, takes 3.5 times forward "
        "(`STALLWATCH_BACKWARD_FACTOR`), and a profile of one step shows a loop of slices, or Python code "
        "inside backward. Any other operator must take 8 times forward, unless kernel times show that one "
        "kernel, and no matrix product, is half of backward. Twice forward is usual, and three times with "
        "checkpointing. On a CPU, a loop of large slices also counts by its own time, whatever the ratio.",
    .fixes =
        "A loop that slices a tensor makes a full-size gradient for every slice: slice once with `unbind`, "
        "or install the fused kernel that the loop stands in for. Make a slow hook or custom backward "
        "cheaper.",
    .detectors = {{.pace = Pace::kDeliberate, .of_rank = DetectSlowBackward, .order = 100}},
    .evidence = {{Evidence::kStepProfile, SuspectsBackward}},
    .claims = ClaimsSlowBackward,
    .can_make_rank_late = true,
};

}  // namespace stallwatch
