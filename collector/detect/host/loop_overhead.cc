#include <absl/strings/str_format.h>

#include <algorithm>

#include "collector/detect/cost.h"
#include "collector/detect/detectors.h"
#include "collector/detect/lines.h"

namespace stallwatch {
namespace {

// Any loop has some bookkeeping, and a framework's is not the user's to change.
constexpr uint64_t kLeastInStep = 5 * kMillisecond;
constexpr uint64_t kLeastInFramework = 20 * kMillisecond;

// Logging between the model and `backward()` falls in forward, but no loss does these.
constexpr pb::WaitKind kForeignWaits[] = {pb::WAIT_SLEEP, pb::WAIT_IO, pb::WAIT_NETWORK, pb::WAIT_CHILD};

bool Has(const Stacks& stacks, const Spot& spot, uint32_t activity) {
  return (stacks.Activities(spot.stack) & activity) != 0;
}

bool IsInsideModule(const Stacks& stacks, const Spot& spot) {
  return std::ranges::any_of(stacks.FrameIndexes(spot.stack), [&](uint32_t index) {
    return stacks.FrameAt(index).function() == "_call_impl";
  });
}

bool IsOverhead(const Stacks& stacks, const Spot& spot) {
  if (IsSampleOf(spot, pb::PHASE_FORWARD)) {
    const bool waits = std::ranges::count(kForeignWaits, spot.wait) > 0 && !IsInsideModule(stacks, spot);
    return waits || Has(stacks, spot, kSaving);
  }
  const bool has_own_finding = spot.wait == pb::WAIT_GC || spot.wait == pb::WAIT_GPU ||
                               spot.wait == pb::WAIT_GPU_MEMORY || spot.wait == pb::WAIT_NCCL ||
                               spot.wait == pb::WAIT_COLLECTIVE;
  return IsSampleOf(spot, pb::PHASE_OTHER) && !has_own_finding && !Has(stacks, spot, kTendingWeights);
}

Loss Measure(const Inquiry& inquiry, const Stretch& stretch) {
  const Stacks& stacks = inquiry.stacks();
  const auto sum = [&](SpotFilter keep) { return Sum(stretch, keep).ns; };
  const uint64_t tending_ns = sum([&](const Spot& spot) {
    return IsSampleOf(spot, pb::PHASE_OTHER) && Has(stacks, spot, kTendingWeights);
  });
  const uint64_t in_forward_ns =
      sum([&](const Spot& spot) { return spot.phase == pb::PHASE_FORWARD && IsOverhead(stacks, spot); });
  const uint64_t outside_ns = Excess(OwnNs(stretch, pb::PHASE_OTHER), tending_ns);
  const uint64_t lost_ns = ExposedNs(inquiry.rank, stretch, pb::PHASE_OTHER, outside_ns) +
                           ExposedNs(inquiry.rank, stretch, pb::PHASE_FORWARD, in_forward_ns);
  if (stretch.PerStep(lost_ns) < kLeastInStep) return {};

  // A hand-written update or a moving average of the weights costs about what an optimizer does.
  const uint64_t computing_ns = sum([&](const Spot& spot) {
    return IsOverhead(stacks, spot) && spot.Computes() && !Has(stacks, spot, kSaving);
  });
  const pb::Phase yardstick = inquiry.rank.history.has_optimizer() ? pb::PHASE_OPTIMIZER : pb::PHASE_BACKWARD;
  const uint64_t accident_ns =
      AccidentNs(stretch, pb::PHASE_OTHER) + std::min(in_forward_ns, AccidentNs(stretch, pb::PHASE_FORWARD));
  return {lost_ns, accident_ns + std::min(computing_ns, stretch.phase_ns[yardstick])};
}

std::string_view Fix(const Stacks& stacks, const Spot& spot) {
  if (Has(stacks, spot, kSaving))
    return "save every few hundred steps or once an epoch, and only what changes";
  switch (spot.wait) {
    case pb::WAIT_IO:
    case pb::WAIT_NETWORK:
    case pb::WAIT_CHILD:
      return "do that less often, or in a background thread";
    case pb::WAIT_LOCK:
    case pb::WAIT_POLL:
      return "if that line waits for batches, make them faster or in parallel; else do not wait there in "
             "every step";
    case pb::WAIT_SLEEP:
      return "remove that wait, or move it to a background thread";
    default:
      return "do that every N steps; if it makes batches, move it into a DataLoader with workers";
  }
}

}  // namespace

std::optional<Finding> DetectLoopOverhead(const Inquiry& inquiry) {
  const std::optional<Cost> cost =
      JudgeHabit(inquiry, pb::PHASE_OTHER, [&](const Stretch& stretch) { return Measure(inquiry, stretch); });
  if (!cost) return std::nullopt;
  const Stacks& stacks = inquiry.stacks();
  const std::vector<Line> lines =
      TopLines(stacks, *cost->stretch, [&](const Spot& spot) { return IsOverhead(stacks, spot); });
  const Spot spot = lines.empty() ? Spot() : lines.front().heaviest;
  Finding finding = LastingFinding(id::kLoopOverhead, *cost);
  finding.location = FirstPlace(lines);
  const bool is_frameworks = Has(stacks, spot, kFrameworkLoop) && !Has(stacks, spot, kSaving) &&
                             finding.location && stacks.OwnerOf(*finding.location) != Owner::kUser;
  if (is_frameworks && cost->stretch->PerStep(cost->lost_ns) < kLeastInFramework) return std::nullopt;
  // With no line to show, as in a profiler's trace, nothing says that the time is not training.
  if (!finding.location) finding.severity = Severity::kNote;

  finding.phase = static_cast<pb::Phase>(spot.phase);
  finding.message =
      absl::StrFormat("%s takes %s", Has(stacks, spot, kSaving) ? "saving" : "work other than training",
                      DescribeShareOfStep(*cost->stretch, cost->lost_ns));
  if (const std::string shares = DescribeShares(inquiry.timeline, lines); !shares.empty()) {
    finding.notes.push_back(absl::StrFormat(
        "it mostly %s: %s",
        DescribeWait(static_cast<pb::WaitKind>(spot.wait), static_cast<pb::ThreadState>(spot.state)),
        shares));
  }
  Advise(finding, inquiry, *cost, Fix(stacks, spot));
  return finding;
}

}  // namespace stallwatch
