#include "collector/steps/step_candidates.h"

#include <algorithm>
#include <ranges>

namespace stallwatch {
namespace {

// Extra passes that fetched no batch count as validation only from this many. Fewer may be an inner loop
// whose length varies.
constexpr uint32_t kMinPassesWithoutBatches = 16;
constexpr uint32_t kFactorOfUsualPasses = 4;

template <typename Candidates>
uint32_t Sum(const Candidates& candidates, uint32_t StepTotals::* field) {
  uint32_t sum = 0;
  for (const StepCandidate& candidate : candidates) sum += candidate.totals.*field;
  return sum;
}

}  // namespace

void BackwardValidation::SetAside(std::deque<StepCandidate>& candidates, bool has_update) {
  // The step's own passes are the last ones, as many as it usually has. Any before those are extra.
  auto own = candidates.end();
  uint32_t passes = 0;
  uint32_t batches = 0;
  while (own != candidates.begin() &&
         (own == candidates.end() || (has_update && (passes < usual_passes_ || batches < usual_batches_)))) {
    --own;
    passes += own->totals.backward_passes;
    batches += own->totals.batches;
  }
  const std::ranges::subrange extra(candidates.begin(), own);
  const bool is_long = Sum(extra, &StepTotals::batches) > 0 ||
                       Sum(extra, &StepTotals::backward_passes) >=
                           kMinPassesWithoutBatches + kFactorOfUsualPasses * usual_passes_;
  const bool feeds_no_update = std::ranges::all_of(extra, &StepCandidate::returns_gradients) ||
                               std::ranges::any_of(extra, &StepCandidate::in_eval_mode);
  last_step_had_validation_ = usual_passes_ > 0 && !last_step_had_validation_ && is_long && feeds_no_update &&
                              std::ranges::all_of(extra, &StepCandidate::EndsInBackward);
  if (last_step_had_validation_) {
    for (StepCandidate& candidate : extra) {
      candidate.totals.CountAsValidation();
      candidate.loader.reset();
    }
  }
  usual_passes_ = Sum(candidates, &StepTotals::backward_passes);
  usual_batches_ = Sum(candidates, &StepTotals::batches);
}

}  // namespace stallwatch
