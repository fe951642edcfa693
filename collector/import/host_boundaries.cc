#include "collector/import/host_boundaries.h"

#include <algorithm>
#include <span>

#include "collector/import/track.h"

namespace stallwatch {
namespace {

using Boundary = pb::Boundary;

struct Scope {
  std::vector<HostEvent> HostMarks::* ranges;
  uint32_t flag;
  Boundary::Event begin;
  Boundary::Event end;
};

// Boundaries that have the same time keep this order, which is that of a step.
constexpr Scope kScopes[] = {
    {&HostMarks::batches, Boundary::IN_DATA, Boundary::DATA_BEGIN, Boundary::DATA_END},
    {&HostMarks::zero_grads, Boundary::IN_ZERO_GRAD, Boundary::ZERO_GRAD_BEGIN, Boundary::ZERO_GRAD_END},
    {&HostMarks::backward_passes, Boundary::IN_BACKWARD, Boundary::BACKWARD_BEGIN, Boundary::BACKWARD_END},
    {&HostMarks::updates, Boundary::IN_OPTIMIZER, Boundary::OPTIMIZER_BEGIN, Boundary::OPTIMIZER_END},
};

// As in the shim, only the outermost of nested ranges makes boundaries.
void AddScope(const Scope& scope, const HostMarks& marks, std::vector<TimedBoundary>& boundaries) {
  uint64_t open_until_ns = 0;
  for (const HostEvent& range : marks.*scope.ranges) {
    if (range.start_ns < open_until_ns) continue;
    open_until_ns = range.end_ns;
    boundaries.push_back({range.start_ns, scope.begin});
    // The range of an update is named after the optimizer's class, which is all that tells optimizers apart.
    boundaries.push_back({.time_ns = range.end_ns, .event = scope.end, .optimizer = range.name});
  }
}

void SetScopeFlags(std::span<TimedBoundary> boundaries, bool has_optimizer) {
  uint32_t flags = has_optimizer ? Boundary::HAS_OPTIMIZER : Boundary::FLAG_NONE;
  for (TimedBoundary& boundary : boundaries) {
    for (const Scope& scope : kScopes) {
      if (boundary.event == scope.begin) flags |= scope.flag;
      if (boundary.event == scope.end) flags &= ~scope.flag;
    }
    boundary.flags = flags;
  }
}

std::vector<TimedBoundary> FindRangeBoundaries(const ProfilerEvents& events, const HostMarks& marks) {
  std::vector<TimedBoundary> boundaries;
  for (const Scope& scope : kScopes) AddScope(scope, marks, boundaries);
  for (const Interval& step : marks.profiler_steps) boundaries.push_back({step.end_ns, Boundary::EVENT_NONE});
  // A trace does not say what a CUDA graph holds. It is taken for a whole step if nothing else marks steps.
  if (marks.profiler_steps.empty() && marks.updates.empty() && marks.backward_passes.empty()) {
    for (const ApiCall& call : events.api_calls) {
      if (call.kind == ApiCall::kGraphLaunch) boundaries.push_back({call.end_ns, Boundary::STEP_REPLAY});
    }
  }
  boundaries.push_back({events.end_ns, Boundary::EVENT_NONE});
  std::ranges::stable_sort(boundaries, {}, &TimedBoundary::time_ns);
  SetScopeFlags(boundaries, /*has_optimizer=*/!marks.updates.empty());
  return boundaries;
}

// For each boundary, returns whether it begins a backward pass, or leads to one through `zero_grad` alone.
std::vector<bool> FindLeadsToBackward(std::span<const TimedBoundary> boundaries) {
  std::vector<bool> leads(boundaries.size());
  bool next_leads = false;
  for (size_t index = boundaries.size(); index > 0; --index) {
    const Boundary::Event event = boundaries[index - 1].event;
    const bool is_zero_grad = event == Boundary::ZERO_GRAD_BEGIN || event == Boundary::ZERO_GRAD_END;
    if (!is_zero_grad) next_leads = event == Boundary::BACKWARD_BEGIN;
    leads[index - 1] = next_leads;
  }
  return leads;
}

bool MostHaveGradients(std::span<const HostEvent> operators) {
  const auto with_gradients = static_cast<size_t>(std::ranges::count_if(operators, &HostEvent::HasSequence));
  return 2 * with_gradients > operators.size();
}

}  // namespace

std::vector<TimedBoundary> FindBoundaries(const ProfilerEvents& events, const HostMarks& marks) {
  const std::vector<TimedBoundary> of_ranges = FindRangeBoundaries(events, marks);
  const std::vector<bool> leads_to_backward = FindLeadsToBackward(of_ranges);
  std::vector<TimedBoundary> boundaries;
  TimedBoundary last{ProfilerEvents::kStartNs, Boundary::EVENT_NONE};
  bool has_unused_batch = false;
  for (size_t index = 0; index < of_ranges.size(); ++index) {
    TimedBoundary next = of_ranges[index];
    const std::span<const HostEvent> operators = StartingIn(marks.computations, {last.time_ns, next.time_ns});
    const bool in_update = (last.flags & Boundary::IN_OPTIMIZER) != 0;
    const bool expects_model =
        leads_to_backward[index] || (!in_update && (has_unused_batch || marks.backward_passes.empty()));
    if (expects_model && !operators.empty() && (last.flags & Boundary::IN_BACKWARD) == 0) {
      const bool with_gradients = MostHaveGradients(operators);
      const Boundary::Event call = with_gradients ? Boundary::FORWARD : Boundary::FORWARD_NO_GRAD;
      boundaries.push_back({operators.front().start_ns, call, last.flags});
      if (marks.backward_passes.empty()) {
        // Nothing else ends the call here, and what follows may be the replay of a whole training step.
        const uint64_t end_ns = std::min(operators.back().end_ns, next.time_ns);
        boundaries.push_back({end_ns, Boundary::EVENT_NONE, last.flags});
      } else if (with_gradients) {
        next.flags |= Boundary::GRAPH_GREW;
      }
      has_unused_batch = false;
    }
    if (next.event == Boundary::DATA_END) has_unused_batch = true;
    if (next.event == Boundary::BACKWARD_BEGIN) has_unused_batch = false;
    boundaries.push_back(next);
    last = of_ranges[index];
  }
  return boundaries;
}

}  // namespace stallwatch
