// Measures by how much the steps of two runs differ, and how much of that may be noise.
//
// Step times vary by themselves, so a change is called real only if it exceeds the noise. The noise is a
// confidence interval by the method of batch means, with a floor for what differs between any two runs.
//
// Validation is shared out over all the steps of its run, and counts in the verdict. It comes on a schedule,
// so its noise is measured between validations: batches of steps would take the schedule for noise.
#pragma once

#include <cmath>
#include <optional>

#include "collector/render/run_data.h"

namespace stallwatch {

// Two runs of one job differ by this share of a step, which the spread within each does not show.
inline constexpr double kNoiseBetweenRuns = 0.03;
// Lines and operators are sampled, so their changes must be larger.
inline constexpr double kMinSampledChange = 0.05;

struct Estimate {
  double mean_s = 0;
  double margin_s = INFINITY;
};

struct Change {
  // `step_s` is the time of a step of A, from which the floor of the noise follows.
  Change(Estimate before, Estimate after, double step_s);
  // Compares one phase of a step or, without a phase, the whole step.
  Change(const RunData& before, const RunData& after, std::optional<pb::Phase> phase = {});

  double seconds() const { return b.mean_s - a.mean_s; }
  bool is_real() const { return std::abs(seconds()) > noise_s; }
  bool is_in_either_run() const { return a.mean_s > 0 || b.mean_s > 0; }

  Estimate a;
  Estimate b;
  double noise_s;
};

// These are the changes of a step without validation, of its share of validation, and of both together.
struct StepChanges {
  Change training;
  Change validation;
  Change total;
};

StepChanges CompareSteps(const RunData& before, const RunData& after);

}  // namespace stallwatch
