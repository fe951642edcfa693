#include "collector/import/host_phases.h"

#include <absl/container/btree_map.h>
#include <absl/container/flat_hash_map.h>

#include <array>
#include <string_view>
#include <tuple>

namespace stallwatch {
namespace {

enum class Mark : uint8_t {
  kNone,
  kMovesData,  // an operator that does not show that a model runs
  kStep,
  kBatch,
  kUpdate,
  kZeroGrad,
  kBackward,
  kCompile,
  kCollective,
};

Mark MarkOf(std::string_view name) {
  if (name.starts_with("ProfilerStep#")) return Mark::kStep;
  if (name.starts_with("enumerate(DataLoader)#") || name.starts_with("enumerate(DataPipe)#"))
    return Mark::kBatch;
  if (name.starts_with("Optimizer.step#")) return Mark::kUpdate;
  if (name.starts_with("Optimizer.zero_grad#")) return Mark::kZeroGrad;
  if (name.ends_with("(dynamo_timed)") || name == "_compile.compile_inner") return Mark::kCompile;
  if (name.starts_with("nccl:") || name.starts_with("gloo:")) return Mark::kCollective;
  // DistributedDataParallel finishes its gradients after the last node.
  if (name.starts_with("<built-in method run_backward") ||
      name.starts_with("torch.distributed.ddp.reducer::") || name == "backward" || name == "## backward ##") {
    return Mark::kBackward;
  }
  constexpr std::string_view kMovers[] = {"aten::to",      "aten::copy_",      "aten::empty",
                                          "aten::zeros",   "aten::item",       "aten::detach",
                                          "aten::detach_", "aten::lift_fresh", "aten::select",
                                          "aten::slice",   "aten::pin_memory", "aten::record_stream"};
  return std::ranges::count(kMovers, name) > 0 ? Mark::kMovesData : Mark::kNone;
}

// Where ranges overlap, the later layer wins.
enum Layer : uint8_t {
  kBase,
  kUpdate,
  kEval,
  kForward,
  kZeroGrad,
  kBackward,
  kData,
  kEvalData,
  kCompile,
  kLayers
};
constexpr std::array<pb::Phase, kLayers> kPhaseOfLayer = {
    pb::PHASE_OTHER,    pb::PHASE_OPTIMIZER, pb::PHASE_EVAL, pb::PHASE_FORWARD, pb::PHASE_OPTIMIZER,
    pb::PHASE_BACKWARD, pb::PHASE_DATA,      pb::PHASE_EVAL, pb::PHASE_COMPILE};

class Finder {
 public:
  explicit Finder(const ProfilerEvents& events) : events_(events) {
    for (const std::string& text : events.texts) marks_.push_back(MarkOf(text));
  }

  HostPhases Find() {
    FindThreads();
    SortOperators();
    JoinBackwardPasses();
    FindSteps();
    FindForwardPasses();
    Flatten();
    return std::move(found_);
  }

 private:
  void FindThreads();
  void SortOperators();
  void JoinBackwardPasses();
  void FindSteps();
  void FindForwardPasses();
  void Paint(Layer layer, const Interval& interval);
  void Flatten();

  const ProfilerEvents& events_;
  std::vector<Mark> marks_;  // by TextId
  HostPhases found_;
  std::vector<HostEvent> profiler_steps_;
  std::vector<HostEvent> updates_;
  std::vector<Interval> backward_parts_;
  std::vector<HostEvent> model_calls_;  // outermost operators that compute, outside all marked ranges
  std::vector<std::tuple<uint64_t, Layer, int>> edges_;
};

void Finder::FindThreads() {
  // Marks of a step count before operators, and those before launches.
  absl::btree_map<TextId, std::array<uint64_t, 3>> signs;
  for (const HostEvent& event : events_.operators) {
    if (event.is_node) found_.working_threads.insert(event.thread);
    signs[event.thread][0] +=
        marks_[event.name] == Mark::kStep || marks_[event.name] == Mark::kUpdate ? 1 : 0;
  }
  for (const HostEvent& event : events_.operators) {
    signs[event.thread][1] += found_.working_threads.contains(event.thread) ? 0 : 1;
  }
  for (const ApiCall& call : events_.api_calls) {
    ++signs[call.thread][2];
    if (call.kind == ApiCall::kLaunch) found_.working_threads.insert(call.thread);
  }
  const auto best = std::ranges::max_element(signs, {}, [](const auto& thread) { return thread.second; });
  if (best != signs.end()) found_.stepping_thread = best->first;
  found_.working_threads.insert(found_.stepping_thread);
}

void Finder::SortOperators() {
  absl::flat_hash_map<TextId, uint64_t> busy_until_ns;
  uint64_t marked_until_ns = 0;
  for (const HostEvent& event : events_.operators) {
    const Mark mark = marks_[event.name];
    const bool steps = event.thread == found_.stepping_thread;
    if (mark == Mark::kCollective) found_.collectives.push_back(event);
    if (!found_.working_threads.contains(event.thread)) continue;
    if (event.is_node || mark == Mark::kBackward) backward_parts_.push_back(event);
    if (mark == Mark::kCompile) Paint(kCompile, event);
    if (steps && mark == Mark::kStep) profiler_steps_.push_back(event);
    if (steps && mark == Mark::kUpdate) updates_.push_back(event);
    if (steps && mark == Mark::kZeroGrad) Paint(kZeroGrad, event);
    if (steps && mark == Mark::kBatch && event.start_ns >= marked_until_ns) found_.batches.push_back(event);
    if (steps && mark == Mark::kBatch && found_.batches.size() == 1) {
      found_.loads_without_workers = events_.texts[event.name].find("#_SingleProcess") != std::string::npos;
    }
    if (steps && (mark == Mark::kBatch || mark == Mark::kZeroGrad || mark == Mark::kCompile)) {
      marked_until_ns = std::max(marked_until_ns, event.end_ns);
    }
    // Before 2022, ranges and operators had one category.
    const bool is_operator = !event.is_annotation && (mark == Mark::kNone || mark == Mark::kMovesData);
    if (!is_operator || event.start_ns < busy_until_ns[event.thread]) continue;
    busy_until_ns[event.thread] = event.end_ns;
    found_.outermost.push_back(event);
    if (steps && mark == Mark::kNone && !event.is_node && event.start_ns >= marked_until_ns)
      model_calls_.push_back(event);
  }
  for (const HostEvent& call : events_.python_calls) {
    if (marks_[call.name] == Mark::kBackward) backward_parts_.push_back(call);
  }
  std::ranges::stable_sort(backward_parts_, {}, &Interval::start_ns);
}

// Nodes are one pass until the stepping thread does something else.
void Finder::JoinBackwardPasses() {
  std::vector<Interval>& passes = found_.backward_passes;
  for (const Interval& part : backward_parts_) {
    const Interval gap{passes.empty() ? 0 : passes.back().end_ns, part.start_ns};
    // Hooks of DistributedDataParallel call operators too, but without gradients.
    const auto builds_graph = [](const HostEvent& call) { return call.sequence != HostEvent::kNoSequence; };
    if (passes.empty() || std::ranges::any_of(StartingIn(model_calls_, gap), builds_graph) ||
        !StartingIn(found_.batches, gap).empty() || !StartingIn(updates_, gap).empty() ||
        !StartingIn(profiler_steps_, gap).empty()) {
      passes.push_back(part);
    }
    passes.back().end_ns = std::max(passes.back().end_ns, part.end_ns);
  }
  for (const Interval& pass : passes) Paint(kBackward, pass);
  for (const Interval& update : updates_) Paint(kUpdate, update);
}

void Finder::FindSteps() {
  std::vector<Interval> endings(profiler_steps_.begin(), profiler_steps_.end());
  if (endings.empty()) {
    for (const HostEvent& update : updates_) {
      if (update.name == updates_.front().name) endings.push_back(update);
    }
  }
  if (endings.empty()) endings = found_.backward_passes;
  if (endings.empty()) {
    for (const ApiCall& call : events_.api_calls) {
      if (call.kind == ApiCall::kGraphLaunch) endings.push_back(call);
    }
  }
  found_.has_start_up = profiler_steps_.empty() || events_.texts[profiler_steps_[0].name] == "ProfilerStep#0";
  uint64_t start_ns = profiler_steps_.empty() ? ProfilerEvents::kStartNs : profiler_steps_[0].start_ns;
  for (const Interval& ending : endings) {
    if (ending.end_ns <= start_ns) continue;  // one inside another
    found_.steps.push_back({std::exchange(start_ns, ending.end_ns), ending.end_ns});
  }
}

// Between two marked ranges, a model runs from its first operator on.
void Finder::FindForwardPasses() {
  enum Edge : uint8_t { kBatchEnd, kOther, kBackwardStart };
  std::vector<std::pair<uint64_t, Edge>> edges = {{ProfilerEvents::kStartNs, kOther},
                                                  {events_.end_ns, kOther}};
  for (const Interval& step : found_.steps) edges.emplace_back(step.end_ns, kOther);
  for (const Interval& update : updates_)
    edges.insert(edges.end(), {{update.start_ns, kOther}, {update.end_ns, kOther}});
  for (const Interval& batch : found_.batches)
    edges.insert(edges.end(), {{batch.start_ns, kOther}, {batch.end_ns, kBatchEnd}});
  for (const Interval& pass : found_.backward_passes) {
    edges.insert(edges.end(), {{pass.start_ns, kBackwardStart}, {pass.end_ns, kOther}});
  }
  std::ranges::sort(edges);

  const bool trains = !found_.backward_passes.empty();
  absl::flat_hash_set<uint64_t> eval_batch_ends;
  for (size_t index = 1; index < edges.size(); ++index) {
    const auto [start_ns, before] = edges[index - 1];
    const auto [end_ns, after] = edges[index];
    const std::span<const HostEvent> calls = StartingIn(model_calls_, {start_ns, end_ns});
    if (calls.empty()) continue;
    const Interval running{calls.front().start_ns, after == kBackwardStart ? end_ns : calls.back().end_ns};
    const auto with_gradients = std::ranges::count_if(
        calls, [](const HostEvent& call) { return call.sequence != HostEvent::kNoSequence; });
    const bool builds_graph = 2 * static_cast<size_t>(with_gradients) > calls.size();
    if (after == kBackwardStart || (!trains && updates_.empty()) || (before == kBatchEnd && builds_graph)) {
      Paint(kForward, running);
    } else if (before == kBatchEnd && trains) {
      Paint(kEval, {start_ns, end_ns});
      eval_batch_ends.insert(start_ns);
    }
  }
  for (const Interval& batch : found_.batches)
    Paint(eval_batch_ends.contains(batch.end_ns) ? kEvalData : kData, batch);
  std::erase_if(found_.batches,
                [&](const Interval& batch) { return eval_batch_ends.contains(batch.end_ns); });
}

void Finder::Paint(Layer layer, const Interval& interval) {
  edges_.emplace_back(interval.start_ns, layer, 1);
  edges_.emplace_back(interval.end_ns, layer, -1);
}

void Finder::Flatten() {
  std::ranges::sort(edges_);
  std::array<int, kLayers> open{};
  for (const auto& [time_ns, layer, change] : edges_) {
    open[layer] += change;
    int top = kLayers - 1;
    while (top > kBase && open[top] <= 0) --top;
    found_.phases.Set(time_ns, kPhaseOfLayer[top]);
  }
}

}  // namespace

HostPhases FindHostPhases(const ProfilerEvents& events) { return Finder(events).Find(); }

}  // namespace stallwatch
