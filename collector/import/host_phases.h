// Finds the steps and phases of a profiler trace, by playing its boundaries through the StepAssembler that a
// watched job has. Both kinds of run are thus split by the same rules.
//
// A trace says two things that a watched job does not. Its ProfilerStep ranges are the user's own word on
// where steps end, and replace the assembler's steps. And a trace that has no backward pass is known to be
// inference from its start, so its model calls are its work and not validation.
#pragma once

#include <vector>

#include "collector/import/host_marks.h"
#include "collector/import/track.h"

namespace stallwatch {

struct HostPhases {
  std::vector<Interval> steps;
  // Whether the first step may be the job's first.
  bool has_start_up = false;
  Track<pb::Phase> phases;
};

HostPhases FindHostPhases(const ProfilerEvents& events, const HostMarks& marks);

}  // namespace stallwatch
