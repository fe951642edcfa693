#include "collector/ledger/hot_spots.h"

#include <absl/strings/str_format.h>
#include <absl/strings/str_replace.h>

#include <algorithm>

#include "collector/timeline/lines.h"
#include "collector/timeline/step_time.h"

namespace stallwatch {
namespace {

// This limit bounds memory, since a trace may hold any number of different names.
constexpr size_t kMaxOperators = 4096;

std::vector<HotSpot> CostliestFirst(std::vector<HotSpot> spots) {
  std::ranges::stable_sort(spots, std::greater(),
                           [](const HotSpot& spot) { return std::pair(spot.seconds, spot.count); });
  return spots;
}

// Removes what the names of all of PyTorch's kernels have, so that the part that tells them apart fits on a
// line.
std::string WithoutNamespaces(const std::string& name) {
  return absl::StrReplaceAll(
      name.substr(name.starts_with("void ") ? 5 : 0),
      {{"at::native::", ""}, {"(anonymous namespace)::", ""}, {"at::", ""}, {"c10::", ""}});
}

// Samples may cover only part of the time, so they give the shares, and `scale` makes those a step's time.
std::vector<HotSpot> SpotsOfLines(const Timeline& timeline, std::span<const Line> lines, double scale) {
  std::vector<HotSpot> spots;
  for (const Line& line : lines) {
    if (line.frame == nullptr || line.weight.ns == 0) continue;
    const pb::Frame& frame = *line.frame;
    const auto wait = static_cast<pb::WaitKind>(line.heaviest.wait);
    const std::string source_text = frame.source().empty() ? "in " + frame.function() : frame.source();
    spots.push_back({.name = timeline.Place(frame),
                     .source = source_text,
                     .identity = absl::StrFormat(
                         "%s\n%s\n%s", frame.file().substr(frame.file().rfind('/') + 1), frame.function(),
                         frame.source().empty() ? std::to_string(frame.line()) : source_text),
                     .activity = absl::StrFormat("%s%s%s", PhaseName(KnownPhase(line.heaviest.phase)),
                                                 wait == pb::WAIT_NONE ? "" : ": ",
                                                 wait == pb::WAIT_NONE ? "" : WaitName(wait)),
                     .seconds = Seconds(line.weight.ns * scale)});
  }
  return spots;
}

}  // namespace

void OperatorTotals::Add(const pb::NodeProfile& profile) {
  ++profiles;
  for (const auto* groups : {&profile.groups(), &profile.operators()}) {
    for (const pb::NodeProfile::Group& group : *groups) {
      if (by_name.size() == kMaxOperators && !by_name.contains(group.name())) continue;
      by_name[group.name()].Add({.ns = group.duration_ns(), .count = group.count()});
    }
  }
}

std::vector<HotSpot> HotLines(const Timeline& timeline, const Rank& rank, SampleKey::Source source) {
  const StepAggregate& steps = TypicalSteps(rank);
  const Stacks& stacks = timeline.stacks();
  const auto keep = [&](const SampleKey& key) {
    if (source == SampleKey::kSample) return IsTrainingSample(key);
    return key.source == source && (stacks.Activities(key.stack) & kFetching) != 0;
  };
  const double scale =
      Share(steps.TrainingNs(), Sum(steps, IsTrainingSample).ns) / std::max<uint64_t>(steps.steps, 1);
  return SpotsOfLines(timeline, TopLines(stacks, steps, keep), scale);
}

std::vector<HotSpot> HotValidationLines(const Timeline& timeline, const Rank& rank) {
  const StepAggregate& whole = rank.history.whole();
  const std::vector<Line> lines = TopLines(
      timeline.stacks(), whole, [](const SampleKey& key) { return IsSampleOf(key, pb::PHASE_EVAL); });
  return SpotsOfLines(timeline, lines, whole.PerStep(Share(whole.phase_ns[pb::PHASE_EVAL], Sum(lines).ns)));
}

std::vector<HotSpot> HotOperators(const Timeline& timeline, const Rank& rank,
                                  const OperatorTotals& operators) {
  const uint64_t steps = timeline.source().sees_every_operator()
                             ? std::max<uint64_t>(TypicalSteps(rank).steps, 1)
                             : operators.profiles;
  std::vector<HotSpot> spots;
  for (const auto& [name, weight] : operators.by_name) {
    spots.push_back({.name = name,
                     .identity = name,
                     .seconds = Seconds(Share(weight.ns, steps)),
                     .count = Share(weight.count, steps)});
  }
  return CostliestFirst(std::move(spots));
}

std::vector<HotSpot> HotKernels(const Timeline& timeline, const Rank& rank) {
  const GpuTotals& gpu = rank.gpu.whole;
  const bool is_timed = !gpu.top_kernels.empty();
  // The time after the last step has a GpuStep too.
  const uint64_t all_steps = rank.history.whole().steps;
  const uint64_t steps = std::max<uint64_t>(is_timed ? std::min(gpu.steps, all_steps) : all_steps, 1);
  std::vector<HotSpot> spots;
  for (const auto& [key, weight] : is_timed ? gpu.top_kernels : rank.gpu.launches) {
    const std::string& name = timeline.Kernel(key.first).name();
    spots.push_back({.name = name.empty() ? "(unnamed)" : WithoutNamespaces(name),
                     .identity = name,
                     .activity = std::string(PhaseName(key.second)),
                     .seconds = Seconds(Share(weight.ns, steps)),
                     .count = Share(weight.count, steps)});
  }
  return CostliestFirst(std::move(spots));
}

}  // namespace stallwatch
