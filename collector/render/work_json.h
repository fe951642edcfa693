// Gives what a step computes as JSON.
#pragma once

#include "collector/ledger/step_work.h"
#include "collector/render/json.h"

namespace stallwatch {

Json WorkJson(const Rank& rank, const StepWork& work);

// Adds the keys `work`, `modules`, `lines`, `operators` and `libraries` to a rank's object.
void AddWorkJson(const RankView& view, Json& json);

}  // namespace stallwatch
