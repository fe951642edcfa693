#include "collector/ingest/step_totals.h"

#include <algorithm>

namespace stallwatch {

void StepTotals::Add(const StepTotals& later) {
  end_ns = std::max(end_ns, later.end_ns);
  for (const pb::Phase phase : kPhases) phase_ns[phase] += later.phase_ns[phase];
  for (const auto& [key, value] : later.counts) counts[key] += value;
  batches += later.batches;
  forward_passes += later.forward_passes;
  backward_passes += later.backward_passes;
  recompute_ns += later.recompute_ns;
  graph_backward_ns += later.graph_backward_ns;
  loader_start_ns += later.loader_start_ns;
}

pb::Step StepTotals::ToStep() const {
  pb::Step step;
  step.mutable_phase_ns()->Add(phase_ns.begin(), phase_ns.end());
  for (const auto& [key, value] : counts) {
    pb::Count& count = *step.add_counts();
    count.set_phase(key.first);
    count.set_counter(key.second);
    count.set_value(value);
  }
  step.set_batches(batches);
  step.set_forward_passes(forward_passes);
  step.set_backward_passes(backward_passes);
  step.set_recompute_ns(recompute_ns);
  step.set_graph_backward_ns(graph_backward_ns);
  step.set_loader_start_ns(loader_start_ns);
  return step;
}

}  // namespace stallwatch
