// One operator of a GPU job hops to the CPU and back.
#include <absl/strings/str_format.h>

#include <algorithm>
#include <cmath>

#include "collector/base/text.h"
#include "collector/diagnose/cost.h"
#include "collector/diagnose/detectors.h"
#include "collector/timeline/lines.h"

namespace stallwatch {
namespace {

// Less is a number being read, which is `host-sync`'s business.
constexpr uint64_t kMinBytesOfTensor = 1024;

std::vector<Line> Copies(const RankView& view, pb::GpuCall::Kind direction) {
  std::vector<Line> lines = TopLines(view.stacks(), view.window(), [&](const SampleKey& key) {
    return key.source == SampleKey::kGpuCall && key.call == direction && key.phase == pb::PHASE_FORWARD;
  });
  std::erase_if(lines, [&](const Line& line) {
    return line.frame == nullptr ||
           line.weight.bytes < kMinBytesOfTensor * std::max(line.weight.count, view.window().steps / 2);
  });
  return lines;
}

// Calls are summed by the pulse, so a window may have one more or fewer than its steps made.
double BytesInStep(const StepAggregate& window, const Line& copies) {
  const double calls = window.PerStep(copies.weight.count);
  return Share(copies.weight.bytes, copies.weight.count) * (calls >= 0.5 ? std::round(calls) : calls);
}

bool InSameFunction(const pb::Frame& a, const pb::Frame& b) {
  return a.file() == b.file() && a.function() == b.function();
}

}  // namespace

std::optional<Finding> DetectCpuOperator(const RankView& view) {
  const StepAggregate& window = view.window();
  if (window.Count(pb::COUNTER_BYTES_TO_HOST, pb::PHASE_FORWARD) == 0) return std::nullopt;
  const Stacks& stacks = view.stacks();
  for (const Line& down : Copies(view, pb::GpuCall::COPY_TO_HOST)) {
    const std::vector<Line> ups = Copies(view, pb::GpuCall::COPY_TO_DEVICE);
    const auto up = std::ranges::find_if(ups, [&](const Line& line) {
      return InSameFunction(*line.frame, *down.frame) && line.frame->line() >= down.frame->line();
    });
    if (up == ups.end()) continue;
    const std::vector<Line> between = TopLines(stacks, window, [&](const SampleKey& key) {
      return IsSampleOf(key, pb::PHASE_FORWARD) && key.Computes() &&
             std::ranges::any_of(stacks.FrameIndexes(key.stack), [&](uint32_t index) {
               const pb::Frame& frame = stacks.FrameAt(index);
               return InSameFunction(frame, *down.frame) && frame.line() >= down.frame->line() &&
                      frame.line() <= up->frame->line();
             });
    });
    // Its gradient takes the same way, and is taken to have the same share of backward.
    const double share = std::min(1.0, Share(Sum(between).ns, OwnNs(window, pb::PHASE_FORWARD)));
    const bool goes_back = window.Count(pb::COUNTER_BYTES_TO_HOST, pb::PHASE_BACKWARD) > 0;
    const uint64_t lost_ns = ClampToU64(
        share * (OwnNs(window, pb::PHASE_FORWARD) + (goes_back ? OwnNs(window, pb::PHASE_BACKWARD) : 0)));
    const std::optional<Cost> cost = Judge(view, window, {lost_ns});
    if (!cost) continue;
    Finding finding = LastingFinding(id::kCpuFallback, *cost);
    finding.subject = "operator";
    finding.message =
        "an operator runs on the CPU while the GPU waits, for " + DescribeShareOfStep(window, lost_ns);
    finding.location = FirstPlace(between);
    finding.notes.push_back(
        absl::StrFormat("each step copies %s to the host at %s, and %s back at %s",
                        FormatBytes(BytesInStep(window, down)), view.timeline.Place(*down.frame),
                        FormatBytes(BytesInStep(window, *up)), view.timeline.Place(*up->frame)));
    Advise(
        finding, view, *cost,
        "compute it on the GPU; a constant that it needs moves with the model if it is a `register_buffer`");
    return finding;
  }
  return std::nullopt;
}

}  // namespace stallwatch
