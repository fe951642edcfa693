#include "collector/import/host_phases.h"

#include <algorithm>

#include "collector/import/host_boundaries.h"
#include "collector/knowledge/code_places.h"
#include "collector/steps/step_assembler.h"

namespace stallwatch {
namespace {

class BoundaryPlayer {
 public:
  explicit BoundaryPlayer(const HostMarks& marks)
      : is_inference_(marks.backward_passes.empty()), compiling_(TrackOfUnion(marks.compilations)) {
    splitter().set_listener(
        [this](uint64_t span, pb::Phase phase) { phases_.Set(span_starts_[span], phase); });
  }
  BoundaryPlayer(const BoundaryPlayer&) = delete;

  void Play(const TimedBoundary& timed) {
    // A watched job's compiling is seen by stack samples, so a sample stands for each change here.
    compiling_.ForEachPiece({span_starts_.back(), timed.time_ns}, [&](const Interval& piece, bool compiles) {
      splitter().AddSample(piece.start_ns, compiles ? uint32_t{kCompiling} : 0U, /*weight_ns=*/0);
      NoteOpenSpan(piece.start_ns);
    });
    pb::Boundary boundary;
    boundary.set_event(timed.event);
    boundary.set_flags(timed.flags);
    boundary.set_optimizer(timed.optimizer);
    assembler_.AddBoundary(timed.time_ns, boundary);
    NoteOpenSpan(timed.time_ns);
    if (is_inference_) splitter().SettleAsInference();
  }

  void Finish() { assembler_.Finish(span_starts_.back(), /*clean=*/true); }

  const std::vector<uint64_t>& step_ends() const { return step_ends_; }
  Track<pb::Phase> TakePhases() { return std::move(phases_); }

 private:
  PhaseSplitter& splitter() { return assembler_.splitter(); }
  void NoteOpenSpan(uint64_t time_ns) { span_starts_.resize(splitter().open_span() + 1, time_ns); }

  bool is_inference_;
  Track<bool> compiling_;
  Track<pb::Phase> phases_;
  std::vector<uint64_t> span_starts_ = {ProfilerEvents::kStartNs};  // The index is the span's number.
  std::vector<uint64_t> step_ends_;
  StepAssembler assembler_{0, ProfilerEvents::kStartNs, [this](const pb::Record& record) {
                             if (record.has_step() && !record.step().unfinished())
                               step_ends_.push_back(record.time_ns());
                           }};
};

// Each step begins where the one before it ended. An end that is no later belongs to a range inside another.
std::vector<Interval> CutSteps(uint64_t start_ns, const std::vector<uint64_t>& ends) {
  std::vector<Interval> steps;
  for (const uint64_t end_ns : ends) {
    if (end_ns <= start_ns) continue;
    steps.push_back({start_ns, end_ns});
    start_ns = end_ns;
  }
  return steps;
}

}  // namespace

HostPhases FindHostPhases(const ProfilerEvents& events, const HostMarks& marks) {
  BoundaryPlayer player(marks);
  for (const TimedBoundary& boundary : FindBoundaries(events, marks)) player.Play(boundary);
  player.Finish();
  if (marks.profiler_steps.empty()) {
    return {.steps = CutSteps(ProfilerEvents::kStartNs, player.step_ends()),
            .has_start_up = true,
            .phases = player.TakePhases()};
  }
  std::vector<uint64_t> ends(marks.profiler_steps.size());
  std::ranges::transform(marks.profiler_steps, ends.begin(), &Interval::end_ns);
  const HostEvent& first = marks.profiler_steps.front();
  return {.steps = CutSteps(first.start_ns, ends),
          .has_start_up = events.texts[first.name] == "ProfilerStep#0",
          .phases = player.TakePhases()};
}

}  // namespace stallwatch
