#include "collector/render/html/phase_flame_graphs.h"

#include <absl/strings/str_format.h>

#include <algorithm>

#include "collector/base/text.h"
#include "collector/render/html/flame_graph.h"
#include "collector/timeline/lines.h"
#include "collector/timeline/step_time.h"

namespace stallwatch {
namespace {

// Below this share of backward, the samples outside the engine are only those on the way into it.
constexpr double kMinPythonShareOfBackward = 0.01;

bool HasProfiledNodes(const Rank& rank) {
  return rank.node_profile &&
         std::ranges::any_of(rank.node_profile->groups(),
                             [](const pb::NodeProfile::Group& group) { return group.duration_ns() > 0; });
}

// Validation and compiling are mostly outside the steady steps.
const StepAggregate& StepsToDraw(const Rank& rank, pb::Phase phase) {
  return IsTraining(phase) ? TypicalSteps(rank) : rank.history.whole();
}

FlameGraph GraphOfSamples(const Timeline& timeline, const StepAggregate& steps, SampleFilter keep) {
  FlameGraph graph(timeline);
  for (const auto& [key, weight] : steps.samples) {
    if (keep(key) && !timeline.stacks().FrameIndexes(key.stack).empty()) graph.AddStack(key.stack, weight.ns);
  }
  return graph;
}

// Returns whether the stack ends in the call of the autograd engine, so that no Python code is running. Older
// releases of PyTorch make that call from autograd/__init__.py. In their profiler's traces, the whole pass
// has the stack of the last operator before it, which a helper in that file calls.
bool EndsInAutogradEngine(const Stacks& stacks, uint64_t stack) {
  const pb::Frame& frame = stacks.InnermostFrame(stack);
  return frame.file().ends_with("torch/autograd/__init__.py") ||
         (stacks.OwnerOf(frame) >= Owner::kTorch && frame.function().ends_with("run_backward"));
}

std::string ProfiledNodesHtml(const Timeline& timeline, const Rank& rank) {
  FlameGraph graph(timeline);
  for (const pb::NodeProfile::Group& group : rank.node_profile->groups()) graph.AddNodes(group);
  // A profile keeps only its costliest groups, whose shares would be overstated without the rest of the pass.
  graph.AddUnattributed(SaturatingSub(rank.node_profile->backward_ns(), graph.total_ns()));
  return absl::StrFormat(
      "<p class=keys>autograd nodes, below the forward lines that made them: %s in one profiled step%s</p>%s",
      FormatFineDuration(Seconds(graph.total_ns())),
      rank.UsesGpu() ? "; these are the host's times, not those of the kernels" : "", graph.Html("nodes"));
}

// A node's time includes its hooks, and the profile does not say which node ran which Python code. One graph
// of both would count that time twice, so the Python code gets a graph of its own.
std::string PythonInBackwardHtml(const Timeline& timeline, const Rank& rank) {
  const StepAggregate& steps = StepsToDraw(rank, pb::PHASE_BACKWARD);
  const auto in_backward = [](const SampleKey& key) { return IsSampleOf(key, pb::PHASE_BACKWARD); };
  const FlameGraph graph = GraphOfSamples(timeline, steps, [&](const SampleKey& key) {
    return in_backward(key) && !EndsInAutogradEngine(timeline.stacks(), key.stack);
  });
  const double share = Share(graph.total_ns(), Sum(steps, in_backward).ns);
  if (share < kMinPythonShareOfBackward) return "";
  return absl::StrFormat(
      "<p class=keys>Python code that ran inside backward: %s of its time; a node's time above includes the "
      "code that it ran</p>%s",
      FormatPercent(share), graph.Html("backward"));
}

std::string PhaseHtml(const Timeline& timeline, const Rank& rank, pb::Phase phase) {
  if (phase == pb::PHASE_BACKWARD && HasProfiledNodes(rank))
    return ProfiledNodesHtml(timeline, rank) + PythonInBackwardHtml(timeline, rank);
  const auto keep = [&](const SampleKey& key) { return IsSampleOf(key, phase); };
  return GraphOfSamples(timeline, StepsToDraw(rank, phase), keep).Html(PhaseName(phase));
}

}  // namespace

std::vector<PhaseFlameGraph> PhaseFlameGraphs(const Timeline& timeline, const Rank& rank) {
  const auto time_ns = [&](pb::Phase phase) { return StepsToDraw(rank, phase).phase_ns[phase]; };
  const pb::Phase longest = std::ranges::max(kPhases, {}, time_ns);
  std::vector<PhaseFlameGraph> graphs;
  for (const pb::Phase phase : kPhases) {
    if (time_ns(phase) == 0) continue;
    graphs.push_back({absl::StrFormat("%s: %s", PhaseName(phase), FormatDuration(Seconds(time_ns(phase)))),
                      PhaseHtml(timeline, rank, phase), phase == longest});
  }
  const auto in_worker = [](const SampleKey& key) { return key.source == SampleKey::kWorkerSample; };
  graphs.push_back(
      {"loader workers", GraphOfSamples(timeline, TypicalSteps(rank), in_worker).Html("workers")});
  std::erase_if(graphs, [](const PhaseFlameGraph& graph) { return graph.html.empty(); });
  return graphs;
}

std::string FlameGraphKeys(const Rank& rank) {
  return absl::StrFormat(
      "<p class=keys><span><i class=user></i>your code</span><span><i class=library></i>libraries</span>"
      "<span><i class=torch></i>PyTorch and Python</span>%s<span>click a frame to zoom in</span></p>",
      HasProfiledNodes(rank) ? "<span><i class=node></i>autograd nodes</span>" : "");
}

}  // namespace stallwatch
