// Finds, among a profiler trace's operators and ranges, what the shim's hooks would have seen.
//
// PyTorch opens a range for each batch, optimizer step and `zero_grad`, and these are known by their names. A
// backward pass has no range of its own, and is pieced together from its autograd nodes. Nothing here decides
// a phase; host_phases.h hands these marks to collector/steps for that.
#pragma once

#include <absl/container/flat_hash_set.h>

#include <vector>

#include "collector/import/profiler_events.h"

namespace stallwatch {

// Each list is sorted by start.
struct HostMarks {
  TextId stepping_thread = 0;
  // These are the stepping thread, and the threads that run autograd nodes or launch kernels.
  absl::flat_hash_set<TextId> working_threads;
  bool loads_without_workers = false;

  std::vector<HostEvent> profiler_steps;
  std::vector<HostEvent> batches;
  std::vector<HostEvent> updates;
  std::vector<HostEvent> zero_grads;
  std::vector<HostEvent> backward_passes;
  std::vector<Interval> compilations;
  std::vector<Interval> collectives;
  // These are the operators and nodes of the working threads that are inside no other.
  std::vector<HostEvent> outermost;
  // These are the outermost operators of the stepping thread that compute, and do not merely move data. Those
  // of a loader, of `zero_grad` and of the compiler are left out.
  std::vector<HostEvent> computations;
};

HostMarks FindHostMarks(const ProfilerEvents& events);

}  // namespace stallwatch
