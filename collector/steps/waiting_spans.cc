#include "collector/steps/waiting_spans.h"

#include <algorithm>
#include <ranges>
#include <utility>

namespace stallwatch {
namespace {

using SpanKind = WaitingSpan::Kind;

// A loss may span a few batches, as with two loaders. More than that is validation without `no_grad`.
constexpr int kMaxBatchesInOneLoss = 4;
constexpr uint32_t kMaxPassesBetweenTeachers = 2;

// Returns the index of the span that follows the last loader's span, or 0 if there is none.
size_t FindLastPass(std::span<const WaitingSpan> spans) {
  size_t begin = spans.size();
  while (begin > 0 && spans[begin - 1].kind != SpanKind::kData) --begin;
  return begin;
}

bool UsesBatch(const WaitingSpan& span) {
  const bool is_call = span.phase == pb::PHASE_FORWARD || span.phase == pb::PHASE_EVAL;
  return is_call && span.kind != SpanKind::kData;
}

bool IsValidationCall(const WaitingSpan& span) { return UsesBatch(span) && span.phase == pb::PHASE_EVAL; }

// Gives each loader's span to the next call. Those that no call follows get `last_phase`.
void SettleBatches(std::span<WaitingSpan> spans, pb::Phase last_phase) {
  pb::Phase phase = last_phase;
  for (WaitingSpan& span : std::views::reverse(spans)) {
    if (UsesBatch(span)) phase = IsValidationCall(span) ? pb::PHASE_EVAL : pb::PHASE_DATA;
    if (span.kind == SpanKind::kData) span.phase = phase;
  }
}

bool EndsInValidation(std::span<const WaitingSpan> spans) {
  const auto backwards = std::views::reverse(spans);
  const auto last_call = std::ranges::find_if(backwards, UsesBatch);
  return last_call != backwards.end() && IsValidationCall(*last_call);
}

}  // namespace

// The spans of `pass` led to a backward pass, with no new batch in between.
void SpanSettler::SettlePass(std::span<WaitingSpan> pass, bool has_batch) {
  const bool has_grad_forward = std::ranges::any_of(pass, [](const WaitingSpan& span) {
    return span.kind == SpanKind::kGradForward ||
           (span.kind == SpanKind::kKnown && span.phase == pb::PHASE_FORWARD);
  });
  // A call without gradients is a teacher or a frozen backbone, unless it may be validation with no loader.
  const bool no_grad_trains = has_batch || !has_grad_forward || last_pass_had_no_grad_;
  for (WaitingSpan& span : pass) {
    if (span.kind == SpanKind::kGradForward) span.phase = pb::PHASE_FORWARD;
    // A GAN's generator feeds only the critic's passes. Validation would have called the same model again.
    const bool feeds_some_passes = !span.repeats && passes_since_no_grad_ <= kMaxPassesBetweenTeachers;
    if (span.kind == SpanKind::kNoGradForward)
      span.phase = no_grad_trains || feeds_some_passes ? pb::PHASE_FORWARD : pb::PHASE_EVAL;
  }
  last_pass_had_no_grad_ = std::ranges::count(pass, SpanKind::kNoGradForward, &WaitingSpan::kind) > 0;
  if (std::exchange(has_updated_, false) || !sees_updates_) ++passes_since_no_grad_;
  if (last_pass_had_no_grad_) passes_since_no_grad_ = 0;
}

// The spans of `earlier` were followed by another batch, or by no backward pass.
bool SpanSettler::SettleEarlierCalls(std::span<WaitingSpan> earlier, bool pass_follows) const {
  const bool in_loss =
      pass_follows && std::ranges::count_if(earlier, &WaitingSpan::ends_batch) < kMaxBatchesInOneLoss;
  bool has_own_batch = false;
  bool is_between_epochs = false;
  bool has_metric = false;
  for (WaitingSpan& span : earlier) {
    has_own_batch |= span.ends_batch;
    if (span.ends_batch) is_between_epochs = span.ends_loader;
    if (span.kind == SpanKind::kGradForward && has_own_batch) {
      span.phase = in_loss && span.grew_graph && !is_between_epochs ? pb::PHASE_FORWARD : pb::PHASE_EVAL;
    } else if (span.kind == SpanKind::kGradForward) {
      span.phase = pb::PHASE_OTHER;
    } else if (span.kind == SpanKind::kNoGradForward && has_own_batch) {
      span.phase = pb::PHASE_EVAL;
    } else if (span.kind == SpanKind::kNoGradForward) {
      // A call with no batch of its own is a metric if it runs in every step, and else sampling or
      // validation.
      span.phase = had_metric_ ? pb::PHASE_OTHER : pb::PHASE_EVAL;
      has_metric = true;
    }
  }
  return has_metric;
}

void SpanSettler::Settle(std::span<WaitingSpan> spans, bool backward_follows) {
  const size_t pass_begin = backward_follows ? FindLastPass(spans) : spans.size();
  if (backward_follows) SettlePass(spans.subspan(pass_begin), /*has_batch=*/pass_begin > 0);
  has_metric_ |= SettleEarlierCalls(spans.first(pass_begin), /*pass_follows=*/pass_begin < spans.size());
  // A loader's last call gives no batch, and belongs to what ran before it.
  SettleBatches(spans, EndsInValidation(spans) ? pb::PHASE_EVAL : pb::PHASE_DATA);
  if (backward_follows) {
    had_metric_ = has_metric_;
    has_metric_ = false;
  }
}

void SpanSettler::NoteUpdate() {
  has_updated_ = true;
  // The passes before the first update have been counted one by one, and now turn out to be its
  // micro-batches.
  if (!std::exchange(sees_updates_, true)) passes_since_no_grad_ = 0;
}

void SpanSettler::Guess(std::span<WaitingSpan> spans) const {
  const size_t pass_begin = FindLastPass(spans);
  const std::span<WaitingSpan> earlier = spans.first(pass_begin);
  SettleEarlierCalls(earlier, /*pass_follows=*/true);
  // Once a batch has gone to validation, the next call without gradients most likely validates too.
  const auto first_batch = std::ranges::find_if(earlier, &WaitingSpan::ends_batch);
  if (std::any_of(first_batch, earlier.end(), IsValidationCall)) {
    for (WaitingSpan& span : spans.subspan(pass_begin)) {
      if (span.kind == SpanKind::kNoGradForward) span.phase = pb::PHASE_EVAL;
    }
  }
  // A batch that nothing has used yet may be the first of the next epoch.
  SettleBatches(spans, pb::PHASE_DATA);
}

}  // namespace stallwatch
