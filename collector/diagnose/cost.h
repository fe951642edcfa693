// What a lasting slowness costs, and whether that is worth a word.
#pragma once

#include <absl/functional/function_ref.h>

#include <optional>
#include <string>

#include "collector/diagnose/finding.h"
#include "collector/timeline/rank_view.h"

namespace stallwatch {

// Fewer steps or less time say nothing about a habit.
bool IsLongEnough(const StepAggregate& aggregate);

// A phase's time without the waits that have findings of their own: for the GPU, for peers, for garbage.
uint64_t OwnNs(const StepAggregate& aggregate, pb::Phase phase);

// The time that the stepping thread waited for other ranks. On a GPU that shows as waiting for the GPU.
uint64_t PeerWaitNs(const Rank& rank, const StepAggregate& aggregate);

// The part of `host_ns`, spent in `phase`, that is not hidden behind work on the GPU.
uint64_t ExposedNs(const Rank& rank, const StepAggregate& aggregate, pb::Phase phase, uint64_t host_ns);

// By how much the two worst steps exceed the others.
uint64_t OutlierNs(const StepAggregate& aggregate, uint64_t total_ns, const Peaks& peaks);
uint64_t OutlierNs(const StepAggregate& aggregate, pb::Phase phase);

struct LostTime {
  uint64_t lost_ns = 0;
  uint64_t excused_ns = 0;  // part of it that does not count towards a threshold
};

struct Cost {
  const StepAggregate* aggregate;
  uint64_t lost_ns;
  Severity severity;
};

// Nothing if the stretch is too short, or the loss is below half the share of a warning.
std::optional<Cost> Judge(const RankView& view, const StepAggregate& aggregate, const LostTime& loss);

// Judges the window, and the whole run if `phase` has had long pauses, which a window may miss or excuse.
std::optional<Cost> JudgeLasting(const RankView& view, pb::Phase phase,
                                 absl::FunctionRef<LostTime(const StepAggregate&)> measure);

Finding LastingFinding(const char* id, const Cost& cost);

// "35 ms of a 50 ms step"
std::string DescribeShareOfStep(const StepAggregate& aggregate, uint64_t part_ns);

// Sets the help to `fix` and what it would gain, in steps and in epochs.
void Advise(Finding& finding, const RankView& view, const Cost& cost, std::string_view fix);

// Nothing unless the loader has a length.
std::optional<double> EpochSeconds(const Rank& rank, const StepAggregate& aggregate);

}  // namespace stallwatch
