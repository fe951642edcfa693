#include "collector/ingest/step_assembler.h"

#include <algorithm>

namespace stallwatch {
namespace {

using Boundary = pb::Boundary;

// Beyond this many candidates, the update that they wait for is taken never to come.
constexpr size_t kMostCandidates = 256;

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
  if (event == Boundary::BACKWARD_BEGIN) OnBackwardBegin(time_ns);
  if (ends_backward) OnBackwardEnd(update_due_);
  if (event == Boundary::OPTIMIZER_END) OnOptimizerEnd(boundary.optimizer());
  if (event == Boundary::SCALER_UPDATE && was_due) Update(/*skipped=*/true);
  if (event == Boundary::COMPILED_END && was_due && !grew_graph) OnCompiledEnd();
  // Gradients are cleared only once they have been used.
  if (event == Boundary::ZERO_GRAD_BEGIN) ConfirmEach(Ending::kCompiled);
}

void StepAssembler::OnBackwardBegin(uint64_t time_ns) {
  trains_ = true;
  backward_since_optimizer_ = true;
  // Beside an eager optimizer, compiled code between two backward passes is more likely a metric.
  if (!updates_eagerly_ || candidates_.size() >= kMostCandidates) ConfirmEach(Ending::kCompiled);
  if (unsettled_loader_ && !splitter_.settled_eval() &&
      unsettled_loader_->SerializeAsString() != written_loader_) {
    written_loader_ = unsettled_loader_->SerializeAsString();
    pb::Record record = NewRecord(process_, time_ns);
    *record.mutable_loader() = *unsettled_loader_;
    sink_(record);
  }
  unsettled_loader_.reset();
}

void StepAssembler::OnBackwardEnd(bool has_optimizer) {
  if (has_updated_) return;
  Propose(Ending::kBackward);
  steps_by_backward_ |= candidates_.size() >= kMostCandidates;
  if (!has_optimizer || steps_by_backward_) ConfirmEach(Ending::kBackward);
}

void StepAssembler::OnOptimizerEnd(uint64_t optimizer) {
  trains_ = updates_eagerly_ = true;
  const bool has_own_gradients = std::exchange(backward_since_optimizer_, false);
  if (!leading_optimizer_) leading_optimizer_ = optimizer;
  if (optimizer == *leading_optimizer_) return Update();
  if (!has_own_gradients) return;

  // An optimizer that updates twice while the leader rests has taken over.
  const auto earlier = std::ranges::find_if(candidates_, [&](const Candidate& candidate) {
    return candidate.ending == Ending::kOptimizer && candidate.optimizer == optimizer;
  });
  if (earlier == candidates_.end()) {
    Propose(Ending::kOptimizer, optimizer);
    if (candidates_.size() >= kMostCandidates) ConfirmEach(Ending::kOptimizer);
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
    candidates_.push_back({Ending::kCompiled, 0, std::move(totals)});
  }
}

bool StepAssembler::HasCompiledCandidate() const {
  return !candidates_.empty() && candidates_.back().ending == Ending::kCompiled;
}

void StepAssembler::Update(bool skipped) {
  has_updated_ = true;
  Propose(Ending::kOptimizer);
  candidates_.back().totals.skipped_update = skipped;
  Confirm(candidates_.size());
}

void StepAssembler::Propose(Ending ending, uint64_t optimizer) {
  candidates_.push_back({ending, optimizer, splitter_.Take()});
}

void StepAssembler::ConfirmEach(Ending ending) {
  for (;;) {
    const auto found = std::ranges::find(candidates_, ending, &Candidate::ending);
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
    totals.Add(candidates_.front().totals);
    candidates_.pop_front();
  }
  pb::Record record = NewRecord(process_, totals.end_ns);
  pb::Step& step = *record.mutable_step() = totals.ToStep();
  step.set_starts_training(std::exchange(next_starts_training_, false));
  step.set_unfinished(unfinished);
  sink_(record);
}

void StepAssembler::Finish(uint64_t time_ns, bool clean, std::span<const uint64_t> totals) {
  if (!updates_eagerly_) ConfirmEach(Ending::kCompiled);
  // A job that was killed may have been about to make its first update.
  if (!has_updated_ && clean) ConfirmEach(Ending::kBackward);
  Boundary end;
  for (uint32_t counter = 0; counter < std::min(totals.size(), counted_.size()); ++counter) {
    if (totals[counter] <= counted_[counter]) continue;
    pb::Count& count = *end.add_counts();
    count.set_counter(counter);
    count.set_value(totals[counter] - counted_[counter]);
  }
  splitter_.Finish(time_ns, end);
  Propose(Ending::kBackward);
  Confirm(candidates_.size(), /*unfinished=*/true);
}

}  // namespace stallwatch
