// What a lasting slowness costs, and whether that is worth a word.
#pragma once

#include <absl/functional/function_ref.h>

#include <optional>
#include <string>

#include "collector/detect/finding.h"
#include "collector/detect/inquiry.h"

namespace stallwatch {

// Fewer steps or less time say nothing about a habit.
bool IsLongEnough(const Stretch& stretch);

// A phase's time without the waits that have findings of their own: for the GPU, for peers, for garbage.
uint64_t OwnNs(const Stretch& stretch, pb::Phase phase);

// The time that the stepping thread waited for other ranks. On a GPU that shows as waiting for the GPU.
uint64_t PeerWaitNs(const Rank& rank, const Stretch& stretch);

// The part of `host_ns`, spent in `phase`, that is not hidden behind work on the GPU.
uint64_t ExposedNs(const Rank& rank, const Stretch& stretch, pb::Phase phase, uint64_t host_ns);

// By how much the two worst steps exceed the others.
uint64_t AccidentNs(const Stretch& stretch, uint64_t total_ns, const Peaks& peaks);
uint64_t AccidentNs(const Stretch& stretch, pb::Phase phase);

struct Loss {
  uint64_t lost_ns = 0;
  uint64_t excused_ns = 0;  // part of it that does not count towards a threshold
};

struct Cost {
  const Stretch* stretch;
  uint64_t lost_ns;
  Severity severity;
};

// Nothing if the stretch is too short, or the loss is below half the share of a warning.
std::optional<Cost> Judge(const Inquiry& inquiry, const Stretch& stretch, const Loss& loss);

// Judges the window, and the whole run if `phase` has had long pauses, which a window may miss or excuse.
std::optional<Cost> JudgeHabit(const Inquiry& inquiry, pb::Phase phase,
                               absl::FunctionRef<Loss(const Stretch&)> measure);

Finding LastingFinding(const char* id, const Cost& cost);

// "35 ms of a 50 ms step"
std::string DescribeShareOfStep(const Stretch& stretch, uint64_t part_ns);

// Sets the help to `fix` and what it would gain, in steps and in epochs.
void Advise(Finding& finding, const Inquiry& inquiry, const Cost& cost, std::string_view fix);

// Nothing unless the loader has a length.
std::optional<double> EpochSeconds(const Rank& rank, const Stretch& stretch);

}  // namespace stallwatch
