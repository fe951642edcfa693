#include "collector/steps/step_assembler.h"

#include <algorithm>

namespace stallwatch {
namespace {

using Boundary = pb::Boundary;

// Beyond this many candidates, the update that they wait for is taken never to come.
constexpr size_t kMaxCandidates = 256;
// Beyond this many, the oldest are merged. The shim looks at the weights every second, in fewer passes.
constexpr size_t kMaxWaitingPasses = 8192;
// Of passes after which it could not be seen whether the weights changed. Fewer may be accumulation.
constexpr size_t kMinAssumedUpdates = 64;
// A thread with fewer steps in a row takes turns with others, and the turn is no new start of training.
constexpr uint64_t kMinStepsOfOwnRun = 3;

}  // namespace

void StepAssembler::AddBoundary(uint64_t time_ns, const Boundary& boundary) {
  const Boundary::Event event = boundary.event();
  const bool ends_backward =
      event == Boundary::BACKWARD_END && (boundary.flags() & Boundary::CREATES_GRAPH) == 0;
  const bool was_due = update_due_;
  const bool grew_graph = (boundary.flags() & Boundary::GRAPH_GREW) != 0 && event != Boundary::BACKWARD_END;
  if (ends_backward) {
    update_due_ = (boundary.flags() & Boundary::HAS_OPTIMIZER) != 0;
  } else if (event == Boundary::OPTIMIZER_END || event == Boundary::SCALER_UPDATE ||
             event == Boundary::ZERO_GRAD_END || (event == Boundary::DATA_BEGIN && HasCompiledCandidate())) {
    update_due_ = false;
  }
  last_boundary_ns_ = time_ns;
  for (const pb::Count& count : boundary.counts()) {
    if (count.counter() < counted_.size()) counted_[count.counter()] += count.value();
  }
  splitter_.AddBoundary(time_ns, boundary, update_due_);

  if ((boundary.flags() & Boundary::CAPTURING) != 0) return;
  if (event == Boundary::STEP_REPLAY) Update();
  if (event == Boundary::BACKWARD_BEGIN) OnBackwardBegin(boundary.flags());
  if (ends_backward) OnBackwardEnd(boundary.flags());
  if (event == Boundary::OPTIMIZER_END) OnOptimizerEnd(boundary.optimizer());
  if (event == Boundary::SCALER_UPDATE && was_due) Update(/*skipped=*/true);
  // After these the shim compares the weights afresh.
  if (event == Boundary::OPTIMIZER_END || event == Boundary::SCALER_UPDATE) has_stepped_since_look_ = false;
  if (event == Boundary::COMPILED_END && was_due && !grew_graph) OnCompiledEnd();
  // Gradients are cleared only once they have been used.
  if (event == Boundary::ZERO_GRAD_BEGIN) ConfirmEach(Ending::kCompiled);
}

void StepAssembler::AddModuleCall(const pb::ModuleCall& call) {
  has_seen_training_mode_ |= call.training();
  has_seen_eval_mode_ |= !call.training() && has_seen_training_mode_;
}

void StepAssembler::ChangeThread(std::optional<uint64_t> leader) {
  if (leading_optimizer_) earlier_threads_leader_ = leading_optimizer_;
  next_starts_training_ |=
      leader && leader != earlier_threads_leader_ && steps_on_thread_ >= kMinStepsOfOwnRun;
  leading_optimizer_ = leader;
  steps_on_thread_ = 0;
}

void StepAssembler::OnBackwardBegin(uint32_t flags) {
  trains_ = true;
  backward_since_optimizer_ = true;
  // Beside an eager optimizer, compiled code between two backward passes is more likely a metric.
  if (!updates_eagerly_ || CountCandidates(Ending::kCompiled) >= kMaxCandidates)
    ConfirmEach(Ending::kCompiled);
  constexpr uint32_t kOfWeights =
      Boundary::WEIGHTS_CHANGED | Boundary::WEIGHTS_SAME | Boundary::WEIGHTS_UNSEEN;
  if ((flags & kOfWeights) != 0 && has_updated_) OnWeightsCompared(flags);
  // Not at the end of that pass, since an optimizer might still have followed it.
  if (updates_by_hand_) ConfirmEach(Ending::kBackward);
  if (unsettled_loader_ && !splitter_.settled_eval()) loader_of_pass_ = unsettled_loader_;
  unsettled_loader_.reset();
}

void StepAssembler::OnWeightsCompared(uint32_t flags) {
  // A compiled optimizer and a replayed graph change the weights too, and their steps are counted already.
  const bool is_explained = has_stepped_since_look_ && !updates_by_hand_;
  has_stepped_since_look_ = false;
  if ((flags & Boundary::WEIGHTS_SAME) != 0) {
    updates_by_hand_ = false;
    for (StepCandidate& candidate : candidates_) {
      if (candidate.ending == Ending::kBackward) candidate.ending = Ending::kUnusedBackward;
    }
  } else if (is_explained || updates_by_hand_) {
    return;
  } else if ((flags & Boundary::WEIGHTS_CHANGED) != 0 && CountCandidates(Ending::kCompiled) > 0) {
    ConfirmEach(Ending::kCompiled);
  } else if ((flags & Boundary::WEIGHTS_CHANGED) != 0) {
    updates_by_hand_ = true;
  } else if (CountCandidates(Ending::kBackward) >= kMinAssumedUpdates &&
             std::ranges::none_of(candidates_, &StepCandidate::in_eval_mode)) {
    updates_by_hand_ = has_assumed_updates_ = true;
  }
  // Another kind of update takes another time.
  next_starts_training_ |= updates_by_hand_;
}

void StepAssembler::OnBackwardEnd(uint32_t flags) {
  Propose(Ending::kBackward);
  candidates_.back().returns_gradients = (flags & Boundary::RETURNS_GRADIENTS) != 0;
  if (candidates_.size() > kMaxWaitingPasses && candidates_[0].EndsInBackward() &&
      candidates_[1].EndsInBackward()) {
    candidates_[0].totals.Add(candidates_[1].totals);
    candidates_[0].returns_gradients &= candidates_[1].returns_gradients;
    candidates_[0].in_eval_mode |= candidates_[1].in_eval_mode;
    candidates_.erase(candidates_.begin() + 1);
  }
  if (has_updated_) return;
  steps_by_backward_ |= candidates_.size() >= kMaxCandidates;
  if ((flags & Boundary::HAS_OPTIMIZER) == 0 || steps_by_backward_) ConfirmEach(Ending::kBackward);
}

void StepAssembler::OnOptimizerEnd(uint64_t optimizer) {
  trains_ = updates_eagerly_ = true;
  next_starts_training_ |= updates_by_hand_;
  updates_by_hand_ = false;
  const bool has_own_gradients = std::exchange(backward_since_optimizer_, false);
  if (!leading_optimizer_) {
    leading_optimizer_ = optimizer;
    next_starts_training_ |= earlier_threads_leader_ && optimizer != earlier_threads_leader_;
  }
  if (optimizer == *leading_optimizer_) return Update();
  if (!has_own_gradients) return;

  // An optimizer that updates twice while the leader rests has taken over.
  const auto earlier = std::ranges::find_if(candidates_, [&](const StepCandidate& candidate) {
    return candidate.ending == Ending::kOptimizer && candidate.optimizer == optimizer;
  });
  if (earlier == candidates_.end()) {
    Propose(Ending::kOptimizer, optimizer);
    if (CountCandidates(Ending::kOptimizer) >= kMaxCandidates) ConfirmEach(Ending::kOptimizer);
    return;
  }
  leading_optimizer_ = optimizer;
  next_starts_training_ = true;
  Confirm(earlier - candidates_.begin() + 1);
  Update();
}

// A compiled optimizer opens no scope. Of several compiled calls after one backward pass, the last ends the
// step.
void StepAssembler::OnCompiledEnd() {
  StepTotals totals = splitter_.Take();
  if (HasCompiledCandidate() && totals.backward_passes == 0) {
    candidates_.back().totals.Add(totals);
  } else {
    candidates_.push_back({.ending = Ending::kCompiled, .totals = std::move(totals)});
  }
}

bool StepAssembler::HasCompiledCandidate() const {
  return !candidates_.empty() && candidates_.back().ending == Ending::kCompiled;
}

void StepAssembler::Update(bool skipped) {
  has_updated_ = true;
  updates_by_hand_ = false;
  Propose(Ending::kOptimizer);
  candidates_.back().totals.skipped_update = skipped;
  validation_.SetAside(candidates_, /*has_update=*/true);
  Confirm(candidates_.size());
}

void StepAssembler::Propose(Ending ending, uint64_t optimizer) {
  candidates_.push_back({.ending = ending,
                         .optimizer = optimizer,
                         .totals = splitter_.Take(),
                         .loader = std::exchange(loader_of_pass_, std::nullopt),
                         .in_eval_mode = std::exchange(has_seen_eval_mode_, false)});
}

size_t StepAssembler::CountCandidates(Ending ending) const {
  return std::ranges::count(candidates_, ending, &StepCandidate::ending);
}

void StepAssembler::ConfirmEach(Ending ending) {
  for (;;) {
    const auto found = std::ranges::find(candidates_, ending, &StepCandidate::ending);
    if (found == candidates_.end()) return;
    if (ending == Ending::kCompiled) {
      has_updated_ = true;
      updates_eagerly_ = false;
    }
    Confirm(found - candidates_.begin() + 1);
  }
}

void StepAssembler::Confirm(size_t count, bool unfinished) {
  StepTotals totals;
  for (; count > 0; --count) {
    const StepCandidate& candidate = candidates_.front();
    totals.Add(candidate.totals);
    if (candidate.loader && (!unfinished || written_loader_.empty()))
      WriteLoader(*candidate.loader, totals.end_ns);
    candidates_.pop_front();
  }
  ++steps_on_thread_;
  has_stepped_since_look_ = true;
  pb::Record record = NewRecord(process_, totals.end_ns);
  pb::Step& step = *record.mutable_step() = totals.ToStep();
  step.set_starts_training(std::exchange(next_starts_training_, false));
  step.set_unfinished(unfinished);
  sink_(record);
}

void StepAssembler::WriteLoader(const pb::Loader& loader, uint64_t time_ns) {
  if (loader.SerializeAsString() == written_loader_) return;
  written_loader_ = loader.SerializeAsString();
  pb::Record record = NewRecord(process_, time_ns);
  *record.mutable_loader() = loader;
  sink_(record);
}

void StepAssembler::Finish(uint64_t time_ns, bool clean, std::span<const uint64_t> totals) {
  if (!updates_eagerly_) ConfirmEach(Ending::kCompiled);
  // A job that was killed may have been about to make its first update.
  if ((!has_updated_ && clean) || updates_by_hand_) ConfirmEach(Ending::kBackward);
  Boundary end;
  for (uint32_t counter = 0; counter < std::min(totals.size(), counted_.size()); ++counter) {
    if (totals[counter] <= counted_[counter]) continue;
    pb::Count& count = *end.add_counts();
    count.set_counter(counter);
    count.set_value(totals[counter] - counted_[counter]);
  }
  splitter_.Finish(time_ns, end);
  Propose(Ending::kBackward);
  validation_.SetAside(candidates_, /*has_update=*/false);
  Confirm(candidates_.size(), /*unfinished=*/true);
}

}  // namespace stallwatch
