// Compares two runs by the time that they take for the same amount of work.
//
// A step with a batch eight times as large takes longer, and may still be the better one. So B's times are
// scaled to the work of one of A's steps: by their samples, or by their operations where samples are unknown.
#pragma once

#include <optional>

#include "collector/ledger/step_work.h"
#include "collector/render/step_changes.h"

namespace stallwatch {

struct Throughput {
  enum Unit { kSteps, kSamples, kOperations };

  // Returns how many times as much B does in a second as A.
  double Gain() const { return Share(time.a.mean_s, time.b.mean_s); }
  bool HasOtherWork() const { return work_factor != 1; }

  Unit unit;
  // A step of B has this many times the work of one of A, on all ranks together.
  double work_factor;
  Change time;  // with validation, for the work of one of A's steps
};

std::optional<StepWork> WorkOfFocus(const RunData& run);
// Returns the focus's work with the mean samples and operations of all ranks, whose batches may differ.
// Figures that are unknown are 0.
StepWork WorkOfMeanRank(const RunData& run);

Throughput CompareThroughput(const RunData& before, const RunData& after, const StepChanges& changes);

}  // namespace stallwatch
