#include "collector/diagnose/support/graph_in_validation.h"

#include <ranges>

#include "collector/timeline/lines.h"

namespace stallwatch {
namespace {

// With fewer samples of forward, a place that training does use may never have been seen.
constexpr uint64_t kMinSamplesOfForward = 10;

// Returns the user's lines that lead to the outermost module call, outermost first, or none without a call.
std::vector<const pb::Frame*> CallersOfModel(const Stacks& stacks, uint64_t stack) {
  std::vector<const pb::Frame*> callers;
  for (const uint32_t index : std::views::reverse(stacks.FrameIndexes(stack))) {
    const pb::Frame& frame = stacks.FrameAt(index);
    if ((FrameActivities(frame.file(), frame.function()) & kInModule) != 0) return callers;
    if (stacks.OwnerOf(frame) == Owner::kUser) callers.push_back(&frame);
  }
  return {};
}

}  // namespace

const pb::Frame* CallerOfModel(const Stacks& stacks, uint64_t stack) {
  const std::vector<const pb::Frame*> callers = CallersOfModel(stacks, stack);
  return callers.empty() ? nullptr : callers.back();
}

void AddGraphInValidation(Finding& finding, const RankView& view, uint64_t stack, pb::Phase phase) {
  const std::vector<const pb::Frame*> callers = CallersOfModel(view.stacks(), stack);
  if (phase != pb::PHASE_FORWARD || callers.empty()) return;
  uint64_t samples = 0;
  for (const auto& [key, weight] : view.rank.history.steady().samples) {
    if (!IsSampleOf(key, pb::PHASE_FORWARD)) continue;
    if (CallersOfModel(view.stacks(), key.stack) == callers) return;
    samples += weight.count;
  }
  if (samples < kMinSamplesOfForward) return;
  finding.location = *callers.back();
  finding.notes.emplace_back(
      "training does not call the model from here, yet this call seems to build a graph");
  finding.help = kHelpForGraphInValidation;
}

}  // namespace stallwatch
