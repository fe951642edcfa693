// The part of time-sink that judges the time outside the steady steps, once the job has ended.
//
// Such time is mostly spent once and may be meant, so it gets a note. Without that note, a run that spends
// much of its time on one line before or after training would get the all-clear.
#pragma once

#include <optional>

#include "collector/diagnose/finding.h"
#include "collector/timeline/rank_view.h"

namespace stallwatch {

std::optional<Finding> DetectLongSetUp(const RankView& view);

}  // namespace stallwatch
