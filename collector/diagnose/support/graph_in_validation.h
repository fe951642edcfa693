// Recognises a job that ran out of memory because it validated with gradients on.
//
// Each output that such a loop keeps holds its whole graph. The sign is a pass that counts as forward, as one
// under `no_grad` usually does not, at a place from which no training step has called the model. This
// serves where the allocator gives no table of its blocks.
#pragma once

#include "collector/diagnose/finding.h"
#include "collector/timeline/rank_view.h"

namespace stallwatch {

inline constexpr const char* kHelpForGraphInValidation =
    "if this is validation or inference, run it under `torch.no_grad()`: `model.eval()` leaves gradients on, "
    "and "
    "each output that is kept then holds its whole graph";

// Returns the user's line that makes the outermost module call, or null.
const pb::Frame* CallerOfModel(const Stacks& stacks, uint64_t stack);

// If memory ran out in such a pass, at `stack` and in `phase`, adds that to the finding and replaces its
// help.
void AddGraphInValidation(Finding& finding, const RankView& view, uint64_t stack, pb::Phase phase);

}  // namespace stallwatch
