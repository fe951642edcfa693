// Finds the steps and phases in a profiler trace's operators and ranges.
#pragma once

#include <absl/container/flat_hash_set.h>

#include <vector>

#include "collector/import/profiler_events.h"
#include "collector/import/track.h"

namespace stallwatch {

struct HostPhases {
  TextId stepping_thread = 0;
  // That one, and those of autograd.
  absl::flat_hash_set<TextId> working_threads;
  // One for each ProfilerStep range; without those, for each update, backward pass or graph replay.
  std::vector<Interval> steps;
  // Whether the first step may be the job's first.
  bool has_start_up = false;
  bool loads_without_workers = false;
  Track<pb::Phase> phases;
  std::vector<Interval> batches;
  std::vector<Interval> backward_passes;
  std::vector<Interval> collectives;
  // Operators and nodes of the working threads that are inside no other.
  std::vector<HostEvent> outermost;
};

HostPhases FindHostPhases(const ProfilerEvents& events);

}  // namespace stallwatch
