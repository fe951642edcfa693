#include "collector/steps/step_assembler.h"

#include <algorithm>

namespace stallwatch {
namespace {

using Boundary = pb::Boundary;

// Beyond this many candidates, the update that they wait for is taken never to come.
constexpr size_t kMaxCandidates = 256;
// Beyond this many waiting passes, the oldest are merged. The shim compares the weights every second, which
// is sooner.
constexpr size_t kMaxWaitingPasses = 8192;
// Where the weights cannot be compared, this many passes without an update are taken for steps. Fewer may be
// gradient accumulation.
constexpr size_t kMinAssumedUpdates = 64;
// Below this many steps in a row, threads are taking turns, and a change of thread is no new start of
// training.
constexpr uint64_t kMinStepsOfOwnRun = 3;
// An optimizer that leads again within this time takes turns with another, as a policy's and a critic's do.
// Longer turns can each be judged by themselves.
constexpr uint64_t kMaxTurnNs = 10 * kSecond;
constexpr size_t kMaxFormerLeaders = 64;
// Batches count as steps once they have gone on for this long with no training. A job that has made an
// optimizer is probably validating before it trains, and one that ends sooner than the last limit is not
// worth a report.
constexpr uint64_t kPatienceWithoutOptimizer = kSecond;
constexpr uint64_t kPatienceWithOptimizer = 60 * kSecond;
constexpr uint64_t kMinInferenceNs = kSecond / 2;
constexpr size_t kMinInferenceBatches = 3;

// A pass that makes a graph, as a gradient penalty does, is part of the loss and leaves no update due.
bool EndsBackward(const Boundary& boundary) {
  return boundary.event() == Boundary::BACKWARD_END && (boundary.flags() & Boundary::CREATES_GRAPH) == 0;
}

}  // namespace

void StepAssembler::TrackUpdateDue(const Boundary& boundary) {
  const Boundary::Event event = boundary.event();
  const bool uses_gradients = event == Boundary::OPTIMIZER_END || event == Boundary::SCALER_UPDATE ||
                              event == Boundary::ZERO_GRAD_END;
  // Once the next batch is fetched, compiled code is the model again and not more of the optimizer.
  const bool ends_compiled_update = event == Boundary::DATA_BEGIN && HasCompiledCandidate();
  if (EndsBackward(boundary)) update_due_ = (boundary.flags() & Boundary::HAS_OPTIMIZER) != 0;
  if (uses_gradients || ends_compiled_update) update_due_ = false;
}

void StepAssembler::AddBoundary(uint64_t time_ns, const Boundary& boundary) {
  const Boundary::Event event = boundary.event();
  const bool was_due = update_due_;
  TrackUpdateDue(boundary);
  last_boundary_ns_ = time_ns;
  for (const pb::Count& count : boundary.counts()) {
    if (count.counter() < counted_.size()) counted_[count.counter()] += count.value();
  }
  splitter_.AddBoundary(time_ns, boundary, update_due_);

  // Nothing runs while a CUDA graph is captured, so no step ends.
  if ((boundary.flags() & Boundary::CAPTURING) != 0) return;
  if (!trains_for_certain_) ConsiderProvisionalSteps(boundary);
  if (event == Boundary::STEP_REPLAY) Update();
  if (event == Boundary::BACKWARD_BEGIN) OnBackwardBegin(boundary.flags());
  if (EndsBackward(boundary)) OnBackwardEnd(boundary.flags());
  if (event == Boundary::OPTIMIZER_END) OnOptimizerEnd(boundary.optimizer());
  if (event == Boundary::SCALER_UPDATE && was_due) Update(/*skipped=*/true);
  // After an optimizer or a scaler, the shim compares the weights afresh.
  if (event == Boundary::OPTIMIZER_END || event == Boundary::SCALER_UPDATE)
    has_stepped_since_comparison_ = false;
  const bool grew_graph = (boundary.flags() & Boundary::GRAPH_GREW) != 0;
  if (event == Boundary::COMPILED_END && was_due && !grew_graph) OnCompiledEnd();
  // Gradients are cleared only once they have been used.
  if (event == Boundary::ZERO_GRAD_BEGIN) ConfirmEach(Ending::kCompiled);
}

void StepAssembler::ConsiderProvisionalSteps(const Boundary& boundary) {
  const Boundary::Event event = boundary.event();
  const bool makes_graph = (boundary.flags() & Boundary::CREATES_GRAPH) != 0;
  if ((event == Boundary::BACKWARD_BEGIN && !makes_graph) || event == Boundary::OPTIMIZER_END ||
      event == Boundary::STEP_REPLAY) {
    trains_for_certain_ = true;
    next_starts_training_ = true;
    return;
  }
  if (event == Boundary::BACKWARD_END && makes_graph && candidates_.size() < kMaxWaitingPasses)
    Propose(Ending::kGraphBackward);
  const size_t waiting = trains_ ? candidates_.size() : splitter_.waiting_batches();
  if (waiting == 0) return;
  if (first_batch_ns_ == 0) first_batch_ns_ = last_boundary_ns_;
  if (has_provisional_steps_ || (waiting >= kMinInferenceBatches && HasWaitedForTraining()))
    ConfirmProvisionalSteps(/*is_last=*/false);
}

bool StepAssembler::HasWaitedForTraining() const {
  const uint64_t waited_ns = SaturatingSub(last_boundary_ns_, first_batch_ns_);
  if (!has_made_optimizer_) return waited_ns >= kPatienceWithoutOptimizer || splitter_.is_crowded();
  // A loop that builds graphs and never updates is for `no-updates` to judge.
  return waited_ns >= kPatienceWithOptimizer && !splitter_.built_graph() && !splitter_.has_rollouts();
}

bool StepAssembler::HasWaitingBatches() const {
  return !trains_ && !splitter_.built_graph() && splitter_.waiting_batches() >= kMinInferenceBatches &&
         SaturatingSub(last_boundary_ns_, first_batch_ns_) >= kPatienceWithoutOptimizer;
}

void StepAssembler::ConfirmProvisionalSteps(bool is_last) {
  has_provisional_steps_ = true;
  if (!trains_) {
    for (StepTotals& totals : splitter_.TakeBatches(is_last))
      candidates_.push_back({.totals = std::move(totals), .loader = std::exchange(unsettled_loader_, {})});
  }
  while (!candidates_.empty()) {
    next_starts_training_ |= candidates_.front().totals.calls_new_model;
    Confirm(1);
  }
}

void StepAssembler::AddOptimizer(uint64_t optimizer) {
  has_made_optimizer_ = true;
  former_leaders_.erase(optimizer);
}

void StepAssembler::AddModuleCall(const pb::ModuleCall& call) {
  has_seen_training_mode_ |= call.training();
  eval_mode_since_candidate_ |= !call.training() && has_seen_training_mode_;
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
  constexpr uint32_t kWeightsCompared =
      Boundary::WEIGHTS_CHANGED | Boundary::WEIGHTS_SAME | Boundary::WEIGHTS_UNSEEN;
  // An optimizer with a closure, such as L-BFGS, changes the weights between the passes of one update.
  const bool is_in_closure = (flags & Boundary::IN_OPTIMIZER) != 0;
  if ((flags & kWeightsCompared) != 0 && has_updated_ && !is_in_closure) OnWeightsCompared(flags);
  // The last pass is confirmed only now, since at its end an optimizer might still have followed it.
  if (updates_by_hand_) ConfirmEach(Ending::kBackward);
  if (unsettled_loader_ && !splitter_.settled_eval()) loader_of_pass_ = unsettled_loader_;
  unsettled_loader_.reset();
}

// The shim compares a few weights once more backward passes than usual have gone by without an optimizer.
void StepAssembler::OnWeightsCompared(uint32_t flags) {
  const bool has_stepped = has_stepped_since_comparison_;
  has_stepped_since_comparison_ = false;
  if ((flags & Boundary::WEIGHTS_SAME) != 0) {
    updates_by_hand_ = false;
    for (StepCandidate& candidate : candidates_) {
      if (candidate.ending == Ending::kBackward) candidate.ending = Ending::kUnusedBackward;
    }
    return;
  }
  // A compiled optimizer and a replayed graph change the weights too, and their steps are counted already.
  if (has_stepped || updates_by_hand_) return;
  if ((flags & Boundary::WEIGHTS_CHANGED) != 0) {
    if (CountCandidates(Ending::kCompiled) > 0) return ConfirmEach(Ending::kCompiled);
    return BeginUpdatingByHand();
  }
  // The weights could not be seen.
  if (CountCandidates(Ending::kBackward) >= kMinAssumedUpdates &&
      std::ranges::none_of(candidates_, &StepCandidate::in_eval_mode)) {
    has_assumed_updates_ = true;
    BeginUpdatingByHand();
  }
}

void StepAssembler::BeginUpdatingByHand() {
  updates_by_hand_ = true;
  next_starts_training_ = true;  // Another kind of update takes another time.
}

void StepAssembler::OnBackwardEnd(uint32_t flags) {
  Propose(Ending::kBackward);
  candidates_.back().returns_gradients = (flags & Boundary::RETURNS_GRADIENTS) != 0;
  if (candidates_.size() > kMaxWaitingPasses) MergeOldestPasses();
  if (has_updated_) return;
  if (candidates_.size() >= kMaxCandidates) gave_up_on_first_update_ = true;
  if ((flags & Boundary::HAS_OPTIMIZER) == 0 || gave_up_on_first_update_) ConfirmEach(Ending::kBackward);
}

void StepAssembler::MergeOldestPasses() {
  StepCandidate& first = candidates_[0];
  const StepCandidate& second = candidates_[1];
  if (!first.EndsInBackward() || !second.EndsInBackward()) return;
  first.totals.Add(second.totals);
  first.returns_gradients &= second.returns_gradients;
  first.in_eval_mode |= second.in_eval_mode;
  candidates_.erase(candidates_.begin() + 1);
}

void StepAssembler::OnOptimizerEnd(uint64_t optimizer) {
  trains_ = true;
  updates_eagerly_ = true;
  next_starts_training_ |= updates_by_hand_;
  updates_by_hand_ = false;
  const bool has_own_gradients = backward_since_optimizer_;
  backward_since_optimizer_ = false;
  if (!leading_optimizer_) {
    leading_optimizer_ = optimizer;
    lead_taken_ns_ = last_boundary_ns_;
    next_starts_training_ |= earlier_threads_leader_ && optimizer != earlier_threads_leader_;
  }
  if (optimizer == *leading_optimizer_) return Update();
  // An optimizer that shares a backward pass with the one before it is part of the same update.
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
  TakeLead(optimizer);
  Confirm(earlier - candidates_.begin() + 1);
  Update();
}

void StepAssembler::TakeLead(uint64_t optimizer) {
  const bool takes_turns =
      former_leaders_.contains(optimizer) && SaturatingSub(last_boundary_ns_, lead_taken_ns_) < kMaxTurnNs;
  next_starts_training_ |= !takes_turns;
  if (former_leaders_.size() >= kMaxFormerLeaders) former_leaders_.clear();
  former_leaders_.insert(leading_optimizer_.value_or(0));
  leading_optimizer_ = optimizer;
  lead_taken_ns_ = last_boundary_ns_;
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
                         .loader = loader_of_pass_,
                         .in_eval_mode = eval_mode_since_candidate_});
  loader_of_pass_.reset();
  eval_mode_since_candidate_ = false;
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
  has_stepped_since_comparison_ = true;
  pb::Record record = NewRecord(process_, totals.end_ns);
  *record.mutable_step() = totals.ToStep();
  record.mutable_step()->set_starts_training(next_starts_training_);
  record.mutable_step()->set_unfinished(unfinished);
  record.mutable_step()->set_provisional(has_provisional_steps_ && !trains_for_certain_);
  next_starts_training_ = false;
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
  const size_t waiting = trains_ ? candidates_.size() : splitter_.waiting_batches();
  const bool has_only_run_model = !trains_for_certain_ && waiting + 1 >= kMinInferenceBatches &&
                                  SaturatingSub(last_boundary_ns_, first_batch_ns_) >= kMinInferenceNs &&
                                  !(has_made_optimizer_ && (splitter_.built_graph() || !clean));
  if (has_only_run_model) ConfirmProvisionalSteps(/*is_last=*/false);
  splitter_.Finish(time_ns, end);
  // Without a loader, nothing but the job's end shows that the last batch is done.
  if (has_provisional_steps_ && !trains_for_certain_ && clean) ConfirmProvisionalSteps(/*is_last=*/true);
  Propose(Ending::kBackward);
  validation_.SetAside(candidates_, /*has_update=*/false);
  Confirm(candidates_.size(), /*unfinished=*/true);
}

}  // namespace stallwatch
