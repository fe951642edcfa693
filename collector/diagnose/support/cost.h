// Decides whether a lasting slowness costs enough to be reported, and words its cost and the gain of a fix.
//
// All explainers share one scale. A loss is a warning from the share of training time that
// STALLWATCH_WARN_PERCENT gives, and a note from half of that. An explainer only measures the time that is
// lost, and says how much of it is excused, for example because it fell in one or two outlying steps.
#pragma once

#include <absl/functional/function_ref.h>

#include <optional>
#include <string>

#include "collector/diagnose/finding_type.h"
#include "collector/timeline/peer_window.h"
#include "collector/timeline/rank_view.h"

namespace stallwatch {

struct LostTime {
  uint64_t lost_ns = 0;
  uint64_t excused_ns = 0;  // the part of `lost_ns` that does not count towards a threshold
};

struct Cost {
  const StepAggregate* aggregate;  // the steps that were judged
  uint64_t lost_ns;
  Severity severity;
};

// Returns nothing if the aggregate is too short to judge, or if the loss is too small even for a note.
std::optional<Cost> Judge(const RankView& view, const StepAggregate& aggregate, const LostTime& loss);

// Returns whether at least two of the steps have a pause in `phase` that is long, and far beyond its mean.
bool HasLongPauses(const StepAggregate& steps, pb::Phase phase);

// Judges the window. If that gives no warning and `phase` has had long pauses, it judges all steady steps
// too, because a window may fall between two such pauses or excuse them as outliers.
std::optional<Cost> JudgeLasting(const RankView& view, pb::Phase phase,
                                 absl::FunctionRef<LostTime(const StepAggregate&)> measure);

// Judges a loss that is given for one mean step of `window`, by scaling it to the first rank's own window.
std::optional<Cost> JudgePeerWait(const Timeline& timeline, const PeerWindow& window, double lost_ns,
                                  double excused_ns = 0);

// Starts a finding with the severity, the steps and the lost time of `cost`.
Finding LastingFinding(const FindingType& type, const Cost& cost);

// Returns text such as "35 ms a step (70%)". The step's own time is left to the summary, which has it for the
// whole run.
std::string DescribeShareOfStep(const StepAggregate& aggregate, uint64_t part_ns);

// Returns a message without the share that DescribeShareOfStep put in it, for a text that has the shares
// already.
std::string WithoutShareOfStep(std::string message);

// Returns what steps win if `removed_ns` of other work leaves the training thread. That is a little more than
// the work itself, since the rest of the step then finds its code and data in the processor's caches.
uint64_t GainOfRemovingNs(const RankView& view, const Cost& cost, uint64_t removed_ns);

// Sets the finding's speed-up, and sets its help to `fix` followed by the gain for a step and for an epoch.
void Advise(Finding& finding, const RankView& view, const Cost& cost, std::string_view fix);
// Does the same for a fix that wins back only `gain_ns` of the lost time.
void Advise(Finding& finding, const RankView& view, const Cost& cost, std::string_view fix, uint64_t gain_ns);

}  // namespace stallwatch
