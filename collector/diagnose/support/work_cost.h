// Puts the time that a fix would save in a mean step's operators on the scale of cost.h.
#pragma once

#include <optional>

#include "collector/diagnose/support/cost.h"
#include "collector/ledger/step_work.h"

namespace stallwatch {

// Returns the work of a mean step of the window, or nothing unless its operators' times are known.
std::optional<StepWork> TimedWork(const RankView& view);

// Returns the window's time that `ns` in each step makes up.
uint64_t InWindowNs(const RankView& view, const StepWork& work, double ns);

// Judges the saving of `saved_ns` of operators in each step. With a GPU those are kernels, and a step cannot
// become shorter than the host's own work.
std::optional<Cost> JudgeSavedWork(const RankView& view, const StepWork& work, double saved_ns);

}  // namespace stallwatch
