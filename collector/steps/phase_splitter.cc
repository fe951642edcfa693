#include "collector/steps/phase_splitter.h"

#include <algorithm>
#include <optional>
#include <ranges>
#include <span>

#include "collector/knowledge/code_places.h"

namespace stallwatch {
namespace {

using Boundary = pb::Boundary;

// A loss may span a few batches, as with two loaders. More than that is validation without `no_grad`.
constexpr int kMaxBatchesInOneLoss = 4;
// So many spans without a backward pass are inference, which may go on for ever.
constexpr size_t kMaxWaitingSpans = 4096;

}  // namespace

PhaseSplitter::Span PhaseSplitter::Classify(const Boundary& end) const {
  const auto in = [&](Boundary::Flag scope) { return (flags_ & scope) != 0; };
  const auto settled = [](pb::Phase phase) { return Span{.phase = phase}; };
  if ((activities_ & kCompiling) != 0) return settled(pb::PHASE_COMPILE);
  if ((activities_ & kNotebookKernel) != 0) return settled(pb::PHASE_OTHER);
  if (in(Boundary::IN_DATA)) return {.kind = Kind::kData, .ends_batch = end.event() == Boundary::DATA_END};
  if (in(Boundary::IN_BACKWARD)) return settled(pb::PHASE_BACKWARD);
  if ((activities_ & kStartingLoader) != 0) return {.kind = Kind::kData, .starts_loader = true};
  if (in(Boundary::IN_ZERO_GRAD)) return settled(pb::PHASE_OPTIMIZER);
  if (end.event() == Boundary::STEP_REPLAY) return settled(pb::PHASE_OTHER);

  const bool grew = (end.flags() & Boundary::GRAPH_GREW) != 0;
  const bool marked = last_event_ == Boundary::FORWARD || last_event_ == Boundary::FORWARD_NO_GRAD;
  if (in(Boundary::IN_OPTIMIZER)) return settled(marked || grew ? pb::PHASE_FORWARD : pb::PHASE_OPTIMIZER);
  // Unmarked code is forward if it builds the graph. Not so set-up, nor a sum of losses before the next
  // batch.
  const bool computes_loss = grew ? end.event() != Boundary::DATA_BEGIN
                                  : end.event() == Boundary::BACKWARD_BEGIN && !forward_since_backward_;
  if (last_event_ == Boundary::FORWARD || (computes_loss && (past_set_up_ || marked))) {
    return {.kind = Kind::kGradForward, .grew_graph = grew};
  }
  if (in(Boundary::IN_COMPILED) && update_due_ && !marked) return settled(pb::PHASE_OPTIMIZER);
  if (in(Boundary::IN_COMPILED) || marked) return {.kind = Kind::kNoGradForward};
  return settled(pb::PHASE_OTHER);
}

void PhaseSplitter::CloseSpan(uint64_t time_ns, const Boundary& end) {
  Span span = Classify(end);
  span.duration_ns = SaturatingSub(time_ns, last_ns_);
  span.gpu_drained = (flags_ & Boundary::GPU_DRAINED) != 0;
  last_ns_ += span.duration_ns;
  for (const pb::Count& count : end.counts()) span.counts.emplace_back(count.counter(), count.value());
  if (span.kind == Kind::kGradForward || span.phase == pb::PHASE_FORWARD) forward_since_backward_ = true;
  if (span.phase == pb::PHASE_BACKWARD && (flags_ & Boundary::CREATES_GRAPH) != 0) {
    totals_.graph_backward_ns += span.duration_ns;
  }
  if (end.event() == Boundary::BACKWARD_BEGIN) {
    forward_is_unmarked_ = span.kind == Kind::kGradForward && last_event_ != Boundary::FORWARD;
  }
  spans_.push_back(std::move(span));
}

void PhaseSplitter::CountGradientSyncs(const Boundary& boundary) {
  for (const pb::Count& count : boundary.counts()) {
    if (count.counter() != pb::COUNTER_GRADIENT_SYNCS) continue;
    totals_.repeated_gradient_syncs += std::exchange(synced_since_update_, true) ? 1 : 0;
  }
  // Cleared gradients have been used, also by an optimizer that cannot be seen.
  if (boundary.event() == Boundary::OPTIMIZER_END || boundary.event() == Boundary::ZERO_GRAD_END) {
    synced_since_update_ = false;
  }
}

void PhaseSplitter::AddBoundary(uint64_t time_ns, const Boundary& boundary, bool update_due) {
  CloseSpan(time_ns, boundary);
  CountGradientSyncs(boundary);
  const Boundary::Event event = boundary.event();
  const bool is_module_call = event == Boundary::FORWARD || event == Boundary::FORWARD_NO_GRAD;
  if (event == Boundary::BACKWARD_BEGIN) {
    Settle(/*backward_follows=*/true);
    // A pass that makes a graph is part of the loss, not the end of it.
    if ((boundary.flags() & Boundary::CREATES_GRAPH) == 0) {
      totals_.forward_passes += std::exchange(forward_since_backward_, false) ? 1 : 0;
      ++totals_.backward_passes;
    }
  } else if (spans_.size() > kMaxWaitingSpans && !is_module_call) {
    Settle(/*backward_follows=*/false);
  }
  // The compiler calls modules, but makes no other boundary.
  activities_ &= is_module_call ? ~uint32_t{kNotebookKernel} : 0U;
  past_set_up_ |= !is_module_call;
  built_graph_ |= event == Boundary::FORWARD || event == Boundary::BACKWARD_BEGIN;
  flags_ = boundary.flags();
  last_event_ = event;
  update_due_ = update_due;
}

void PhaseSplitter::AddSample(uint64_t time_ns, uint32_t activities, uint64_t weight_ns) {
  if ((activities & kRecomputing) != 0 && CurrentPhase() == pb::PHASE_BACKWARD)
    totals_.recompute_ns += weight_ns;
  const bool between_cells = (activities & kNotebookCell) == 0;
  activities &= kCompiling | (past_set_up_ ? kStartingLoader : 0U) | (between_cells ? kNotebookKernel : 0U);
  if (activities == activities_) return;
  CloseSpan(time_ns, {});
  // A new epoch, or the end of a cell, ends whatever the last module call began.
  if ((activities & (kStartingLoader | kNotebookKernel)) != 0) last_event_ = Boundary::EVENT_NONE;
  activities_ = activities;
}

void PhaseSplitter::Finish(uint64_t time_ns, const Boundary& end) { CloseSpan(time_ns, end); }

// The spans from `begin` on led to a backward pass, with no new batch in between.
void PhaseSplitter::SettleTrainingForward(size_t begin, bool has_batch) {
  const std::span<Span> pass = std::span(spans_).subspan(begin);
  const bool only_no_grad = std::ranges::none_of(pass, [](const Span& span) {
    return span.kind == Kind::kGradForward || span.phase == pb::PHASE_FORWARD;
  });
  bool has_no_grad = false;
  for (Span& span : pass) {
    if (span.kind == Kind::kGradForward) span.phase = pb::PHASE_FORWARD;
    if (span.kind != Kind::kNoGradForward) continue;
    has_no_grad = true;
    // A teacher or a frozen backbone, unless it may be validation that has no loader.
    span.phase = has_batch || only_no_grad || had_no_grad_prefix_ ? pb::PHASE_FORWARD : pb::PHASE_EVAL;
  }
  had_no_grad_prefix_ = has_no_grad;
}

// The spans before `end` were followed by another batch, or by no backward pass.
void PhaseSplitter::SettleEarlierForward(size_t end) {
  const std::span<Span> earlier = std::span(spans_).first(end);
  const bool in_loss =
      end < spans_.size() && std::ranges::count_if(earlier, &Span::ends_batch) < kMaxBatchesInOneLoss;
  bool has_own_batch = false;
  for (Span& span : earlier) {
    has_own_batch |= span.ends_batch;
    if (span.kind == Kind::kGradForward && has_own_batch) {
      span.phase = in_loss && span.grew_graph ? pb::PHASE_FORWARD : pb::PHASE_EVAL;
    } else if (span.kind == Kind::kNoGradForward) {
      // Without a batch of its own: a metric if it runs in every step, else samples or validation.
      has_no_grad_suffix_ |= !has_own_batch;
      span.phase = has_own_batch || !had_no_grad_suffix_ ? pb::PHASE_EVAL : pb::PHASE_OTHER;
    }
  }
}

// A batch belongs to whatever runs on it. A loader's last call gives none, and belongs to what ran before.
void PhaseSplitter::SettleData() {
  const auto uses_batch = [](const Span& span) {
    return span.phase == pb::PHASE_FORWARD || span.phase == pb::PHASE_EVAL;
  };
  const auto backwards = std::views::reverse(spans_);
  const auto last_user = std::ranges::find_if(backwards, uses_batch);
  bool for_eval = last_user != backwards.end() && last_user->phase == pb::PHASE_EVAL;
  for (Span& span : backwards) {
    if (uses_batch(span)) for_eval = span.phase == pb::PHASE_EVAL;
    if (span.kind == Kind::kData) span.phase = for_eval ? pb::PHASE_EVAL : pb::PHASE_DATA;
  }
}

void PhaseSplitter::Settle(bool backward_follows) {
  size_t pass_begin = spans_.size();
  if (backward_follows) {
    while (pass_begin > 0 && spans_[pass_begin - 1].kind != Kind::kData) --pass_begin;
    SettleTrainingForward(pass_begin, /*has_batch=*/pass_begin > 0);
  }
  SettleEarlierForward(pass_begin);
  SettleData();
  if (backward_follows) {
    had_no_grad_suffix_ = std::exchange(has_no_grad_suffix_, false);
    settled_eval_ =
        std::ranges::any_of(spans_, [](const Span& span) { return span.phase == pb::PHASE_EVAL; });
  }
  for (const Span& span : spans_) {
    totals_.phase_ns[span.phase] += span.duration_ns;
    totals_.AddSpan({span.phase, span.duration_ns});
    for (const auto& [counter, value] : span.counts) totals_.counts[{span.phase, counter}] += value;
    if (span.phase != pb::PHASE_DATA) continue;
    totals_.batches += span.ends_batch ? 1 : 0;
    totals_.loader_start_ns += span.starts_loader ? span.duration_ns : 0;
    totals_.drained_data_ns += span.gpu_drained ? span.duration_ns : 0;
  }
  spans_.clear();
}

StepTotals PhaseSplitter::Take() {
  Settle(/*backward_follows=*/false);
  totals_.end_ns = last_ns_;
  return std::exchange(totals_, {});
}

pb::Phase PhaseSplitter::CurrentPhase() const {
  const Span span = Classify({});
  switch (span.kind) {
    case Kind::kData:
      return pb::PHASE_DATA;
    case Kind::kGradForward:
      return pb::PHASE_FORWARD;
    case Kind::kNoGradForward:
      return had_no_grad_prefix_ || (flags_ & Boundary::IN_COMPILED) != 0 ? pb::PHASE_FORWARD
                                                                          : pb::PHASE_EVAL;
    case Kind::kSettled:
      break;
  }
  return span.phase == pb::PHASE_OTHER && forward_is_unmarked_ && !update_due_ ? pb::PHASE_FORWARD
                                                                               : span.phase;
}

}  // namespace stallwatch
