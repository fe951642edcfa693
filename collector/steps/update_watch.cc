#include "collector/steps/update_watch.h"

#include <algorithm>

#include "collector/base/phases.h"

namespace stallwatch {
namespace {

using Boundary = pb::Boundary;

constexpr size_t kMaxSites = 256;
// The shim samples four times a second while the model is called. A longer gap is one slow pass, or other
// work.
constexpr uint64_t kLongestGap = 5 * kSecond;

}  // namespace

void UpdateWatch::AddBoundary(uint64_t time_ns, const Boundary& boundary) {
  const uint32_t flags = boundary.flags();
  switch (boundary.event()) {
    case Boundary::DATA_BEGIN:
      open_site_.reset();
      ++batches_;
      return;
    case Boundary::ZERO_GRAD_END:
      ++clearings_;
      return;
    case Boundary::BACKWARD_BEGIN:
      if ((flags & (Boundary::WEIGHTS_CHANGED | Boundary::WEIGHTS_UNSEEN)) != 0) NoteUpdate(time_ns);
      if (open_site_ && uses_.contains(*open_site_) && (flags & Boundary::RETURNS_GRADIENTS) == 0)
        uses_[*open_site_].fed_backward = true;
      has_gone_backward_ = true;
      ++backward_passes_;
      return;
    case Boundary::BACKWARD_END:
      // Without an optimizer the update is hand-written, and follows unseen.
      if ((flags & Boundary::HAS_OPTIMIZER) == 0) NoteUpdate(time_ns);
      return;
    case Boundary::OPTIMIZER_END:
    case Boundary::SCALER_UPDATE:
      // A guard may skip the backward pass and still call the optimizer, which then has nothing new to go by.
      if (backward_passes_ > 0 || !has_gone_backward_) NoteUpdate(time_ns);
      return;
    case Boundary::STEP_REPLAY:
      return NoteUpdate(time_ns);
    default:
      return;
  }
}

void UpdateWatch::AddModuleCall(uint64_t time_ns, const pb::ModuleCall& call) {
  const Site site(call.stack(), call.training());
  // One loop may serve both training and validation. A training site that is now in eval mode shows that
  // validation has begun. The loss is a module too, but stays in training mode, so its calls are forgotten.
  if (!call.training() && training_sites_.contains(Site(call.stack(), true)) &&
      !training_sites_.contains(site))
    uses_.clear();
  if (uses_.size() < kMaxSites || uses_.contains(site)) {
    Use& use = uses_[site];
    if (last_ns_ != 0) use.duration_ns += std::min(SaturatingSub(time_ns, last_ns_), kLongestGap);
    use.calls += SaturatingSub(call.calls(), last_calls_);
    use.frame_addresses.assign(call.frame_addresses().begin(), call.frame_addresses().end());
  }
  open_site_ = site;
  has_optimizer_ = call.has_optimizer();
  last_calls_ = call.calls();
  last_ns_ = time_ns;
}

void UpdateWatch::NoteUpdate(uint64_t time_ns) {
  for (const auto& [site, use] : uses_) {
    if (!use.fed_backward) continue;
    if (training_sites_.size() >= kMaxSites) training_sites_.clear();
    training_sites_.insert(site);
    training_stack_ = site.first;
    training_frames_ = use.frame_addresses;
  }
  ++updates_;
  const Use use = TrainingUse();
  calls_in_updates_ += use.calls;
  longest_usual_ns_ = std::max(longest_usual_ns_, use.duration_ns);
  uses_.clear();
  open_site_.reset();
  backward_passes_ = 0;
  clearings_ = 0;
  batches_ = 0;
  last_ns_ = time_ns;
}

bool UpdateWatch::IsTrainingSite(const Site& site) const {
  if (updates_ > 0) return training_sites_.contains(site);
  // Before the first update, any call in training mode counts, provided that the job has an optimizer.
  return site.second && has_optimizer_;
}

UpdateWatch::Use UpdateWatch::TrainingUse() const {
  Use sum;
  for (const auto& [site, use] : uses_) {
    if (!IsTrainingSite(site)) continue;
    sum.duration_ns += use.duration_ns;
    sum.calls += use.calls;
  }
  return sum;
}

std::optional<pb::UnusedPasses> UpdateWatch::Unused() const {
  const Use use = TrainingUse();
  if (use.duration_ns <= std::max(longest_usual_ns_, kSecond)) return std::nullopt;
  pb::UnusedPasses unused;
  unused.set_duration_ns(use.duration_ns);
  if (updates_ > 0) {
    unused.set_passes(ClampToU64(Share(use.calls * updates_, calls_in_updates_)));
  } else {
    unused.set_passes(std::max(batches_, clearings_));
  }
  unused.set_longest_usual_ns(longest_usual_ns_);
  const auto weight = [&](const auto& entry) {
    return IsTrainingSite(entry.first) ? entry.second.duration_ns : 0;
  };
  unused.set_stack(std::ranges::max_element(uses_, {}, weight)->first.first);
  unused.set_goes_backward(backward_passes_ > 1);
  // One clearing may come just after the update, and another just before the next pass.
  unused.set_clears_gradients(clearings_ > 4);
  unused.set_has_ever_updated(updates_ > 0);
  return unused;
}

}  // namespace stallwatch
