#include "collector/import/host_marks.h"

#include <absl/container/btree_map.h>
#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <compare>
#include <string_view>

#include "collector/import/track.h"

namespace stallwatch {
namespace {

enum class Mark : uint8_t {
  kNone,
  kMovesData,  // Such an operator does not show that a model runs.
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

// The thread with the greatest of these is the stepping thread. An earlier member outweighs all later ones.
struct SignsOfStepping {
  auto operator<=>(const SignsOfStepping&) const = default;

  uint64_t steps_and_updates = 0;
  uint64_t operators = 0;  // Those of a thread that runs autograd nodes do not count.
  uint64_t api_calls = 0;
};

class MarkFinder {
 public:
  explicit MarkFinder(const ProfilerEvents& events) : events_(events) {
    for (const std::string& text : events.texts) marks_.push_back(MarkOf(text));
  }

  HostMarks Find() {
    FindThreads();
    for (const HostEvent& event : events_.operators) AddOperator(event);
    for (const HostEvent& call : events_.python_calls) {
      if (marks_[call.name] == Mark::kBackward) backward_parts_.push_back(call);
    }
    JoinBackwardPasses();
    if (!found_.batches.empty()) {
      const std::string& loader = events_.texts[found_.batches.front().name];
      found_.loads_without_workers = loader.find("#_SingleProcess") != std::string::npos;
    }
    return std::move(found_);
  }

 private:
  void FindThreads();
  void AddOperator(const HostEvent& event);
  void AddRangeOfSteppingThread(const HostEvent& event, Mark mark);
  bool SeparatesPasses(const Interval& gap) const;
  void JoinBackwardPasses();

  const ProfilerEvents& events_;
  std::vector<Mark> marks_;  // The index is a TextId.
  HostMarks found_;
  std::vector<HostEvent> backward_parts_;
  // For each thread, this is the end of its last outermost operator.
  absl::flat_hash_map<TextId, uint64_t> busy_until_ns_;
  // Until this time the stepping thread is in a loader, in `zero_grad` or in the compiler.
  uint64_t in_range_until_ns_ = 0;
};

void MarkFinder::FindThreads() {
  absl::btree_map<TextId, SignsOfStepping> signs;
  for (const HostEvent& event : events_.operators) {
    if (event.is_node) found_.working_threads.insert(event.thread);
  }
  for (const HostEvent& event : events_.operators) {
    SignsOfStepping& thread = signs[event.thread];
    if (marks_[event.name] == Mark::kStep || marks_[event.name] == Mark::kUpdate) ++thread.steps_and_updates;
    if (!found_.working_threads.contains(event.thread)) ++thread.operators;
  }
  for (const ApiCall& call : events_.api_calls) {
    ++signs[call.thread].api_calls;
    if (call.kind == ApiCall::kLaunch) found_.working_threads.insert(call.thread);
  }
  const auto best = std::ranges::max_element(signs, {}, [](const auto& thread) { return thread.second; });
  if (best != signs.end()) found_.stepping_thread = best->first;
  found_.working_threads.insert(found_.stepping_thread);
}

void MarkFinder::AddRangeOfSteppingThread(const HostEvent& event, Mark mark) {
  if (mark == Mark::kStep) found_.profiler_steps.push_back(event);
  if (mark == Mark::kUpdate) found_.updates.push_back(event);
  if (mark == Mark::kZeroGrad) found_.zero_grads.push_back(event);
  if (mark == Mark::kBatch && event.start_ns >= in_range_until_ns_) found_.batches.push_back(event);
  if (mark == Mark::kBatch || mark == Mark::kZeroGrad || mark == Mark::kCompile) {
    in_range_until_ns_ = std::max(in_range_until_ns_, event.end_ns);
  }
}

void MarkFinder::AddOperator(const HostEvent& event) {
  const Mark mark = marks_[event.name];
  const bool on_stepping_thread = event.thread == found_.stepping_thread;
  if (mark == Mark::kCollective) found_.collectives.push_back(event);
  if (!found_.working_threads.contains(event.thread)) return;
  if (event.is_node || mark == Mark::kBackward) backward_parts_.push_back(event);
  if (mark == Mark::kCompile) found_.compilations.push_back(event);
  if (on_stepping_thread) AddRangeOfSteppingThread(event, mark);

  // Before 2022, ranges and operators had one category, so only its name tells a range.
  const bool is_operator = !event.is_annotation && (mark == Mark::kNone || mark == Mark::kMovesData);
  if (!is_operator || event.start_ns < busy_until_ns_[event.thread]) return;
  busy_until_ns_[event.thread] = event.end_ns;
  found_.outermost.push_back(event);
  if (on_stepping_thread && mark == Mark::kNone && !event.is_node && event.start_ns >= in_range_until_ns_) {
    found_.computations.push_back(event);
  }
}

// The hooks of DistributedDataParallel call operators between two nodes of one pass, but without gradients.
bool MarkFinder::SeparatesPasses(const Interval& gap) const {
  return std::ranges::any_of(StartingIn(found_.computations, gap), &HostEvent::HasSequence) ||
         !StartingIn(found_.batches, gap).empty() || !StartingIn(found_.updates, gap).empty() ||
         !StartingIn(found_.profiler_steps, gap).empty();
}

// Nodes are one pass until the stepping thread does something else.
void MarkFinder::JoinBackwardPasses() {
  std::ranges::stable_sort(backward_parts_, {}, &Interval::start_ns);
  std::vector<HostEvent>& passes = found_.backward_passes;
  for (const HostEvent& part : backward_parts_) {
    if (passes.empty() || SeparatesPasses({passes.back().end_ns, part.start_ns})) passes.push_back(part);
    passes.back().end_ns = std::max(passes.back().end_ns, part.end_ns);
  }
}

}  // namespace

HostMarks FindHostMarks(const ProfilerEvents& events) { return MarkFinder(events).Find(); }

}  // namespace stallwatch
