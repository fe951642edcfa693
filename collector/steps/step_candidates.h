// Time that may have been a step of its own, or may belong to the next. Later boundaries decide.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>

#include "collector/steps/step_totals.h"

namespace stallwatch {

struct StepCandidate {
  enum class Ending {
    kBackward,
    kUnusedBackward,  // the weights were seen not to change after it
    kOptimizer,
    kCompiled
  };

  bool EndsInBackward() const { return ending == Ending::kBackward || ending == Ending::kUnusedBackward; }

  Ending ending = Ending::kBackward;
  uint64_t optimizer = 0;
  StepTotals totals;
  std::optional<pb::Loader> loader;
  bool returns_gradients = false;  // by `autograd.grad`
  bool in_eval_mode = false;       // a sample found the model so
};

// Tells validation that goes backward, as an adversarial attack or a saliency map does, from training.
//
// Such passes come before the usual number of a step's own, and cannot have fed its update: they left nothing
// in `.grad`, or ran a model that had been put into eval mode. If they come in every step, they are part of
// training.
class BackwardValidation {
 public:
  // `candidates` are about to become one step, which ends in an update if `has_update`.
  void SetAside(std::deque<StepCandidate>& candidates, bool has_update);

 private:
  uint32_t usual_passes_ = 0;
  uint32_t usual_batches_ = 0;
  bool was_in_last_step_ = false;
};

}  // namespace stallwatch
