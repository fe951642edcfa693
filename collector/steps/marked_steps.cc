#include "collector/steps/marked_steps.h"

#include <algorithm>
#include <utility>

namespace stallwatch {
namespace {

// The GPU's clock and the host's drift apart by less than one part in this many. The offset is lowered at
// that rate, and the next mark that finds the GPU idle raises it again.
constexpr int64_t kDrift = 10'000;
constexpr int64_t kLargestDriftNs = kMillisecond;
// A long validation has many marks, and no step that would use them up.
constexpr size_t kMaxWaitingMarks = 1 << 14;

// A record may hold any number, and sums of such times must not overflow.
int64_t Bounded(uint64_t time_ns) { return static_cast<int64_t>(std::min(time_ns, uint64_t{1} << 60)); }

}  // namespace

MarkedSteps::MarkedSteps(uint32_t process, RecordSink sink)
    : sink_(std::move(sink)),
      assembler_(
          process, [](uint32_t) { return std::string_view(); },
          [this](const pb::Record& record) { WriteStep(record); }) {}

void MarkedSteps::WriteStep(pb::Record record) {
  bool marked_gpu_worked = false;
  bool other_gpus_worked = false;
  for (; !workers_.empty() && workers_.front().boundary_ns <= record.time_ns(); workers_.pop_front()) {
    marked_gpu_worked |= workers_.front().marked_gpu;
    other_gpus_worked |= workers_.front().other_gpus;
  }
  // A GPU that had no part in the step would give it the host's pace.
  if (other_gpus_worked && !marked_gpu_worked) return;
  record.mutable_gpu_step()->set_from_marks(true);
  record.mutable_gpu_step()->set_spans_gpus(other_gpus_worked);
  sink_(record);
}

void MarkedSteps::Add(const pb::Record& record) {
  if (record.has_step()) assembler_.Add(record);
  if (record.has_gpu_marks()) AddMarks(record.time_ns(), record.gpu_marks());
}

void MarkedSteps::AddMarks(uint64_t read_ns, const pb::GpuMarks& marks) {
  // From here on, steps wait for their marks. Where there are none, work counts as lost.
  AddTiming(pb::GpuTiming::ON, 0, 0);
  for (int index = 0; index < marks.marks_size();) {
    for (const int end = TieClocks(read_ns, marks, index); index < end; ++index) AddMark(marks.marks(index));
  }
  if (last_) AddTiming(pb::GpuTiming::DELIVERED, 0, last_->boundary_ns);
}

int MarkedSteps::TieClocks(uint64_t read_ns, const pb::GpuMarks& marks, int first) {
  const bool goes_on = last_ && marks.marks(first).has_elapsed_ns();
  const int64_t begin_ns = goes_on ? last_->gpu_ns : 0;
  int64_t gpu_ns = begin_ns;
  int64_t least_ns = INT64_MIN;
  int end = first;
  do {
    const pb::GpuMarks::Mark& mark = marks.marks(end);
    gpu_ns = Bounded(gpu_ns + Bounded(mark.elapsed_ns()));
    least_ns = std::max(least_ns, Bounded(std::max(mark.boundary_ns(), mark.unreached_ns())) - gpu_ns);
    ++end;
  } while (end < marks.marks_size() && marks.marks(end).has_elapsed_ns());

  const int64_t drifted_ns = goes_on ? offset_ns_ - (gpu_ns - begin_ns) / kDrift : least_ns;
  const int64_t offset_ns = std::max(least_ns, std::min(drifted_ns, Bounded(read_ns) - gpu_ns));
  offset_has_jumped_ = !goes_on || std::abs(offset_ns - drifted_ns) > kLargestDriftNs;
  offset_ns_ = offset_ns;
  if (last_) last_->gpu_ns = begin_ns;
  return end;
}

void MarkedSteps::AddMark(const pb::GpuMarks::Mark& mark) {
  const Passed before = last_.value_or(Passed{0, 0});
  const Passed now{std::max<uint64_t>(Bounded(mark.boundary_ns()), before.boundary_ns + 1),
                   Bounded(before.gpu_ns + Bounded(mark.elapsed_ns()))};
  last_ = now;
  // The launches before a gap belong to steps that are not written.
  if (!mark.follows_gap()) workers_.push_back({now.boundary_ns, mark.gpu_worked(), mark.other_gpus_worked()});
  if (workers_.size() > kMaxWaitingMarks) workers_.pop_front();
  const auto on_host = [&](const Passed& passed) {
    return static_cast<uint64_t>(std::max(passed.gpu_ns + offset_ns_, Bounded(now.boundary_ns)));
  };

  pb::Record record;
  pb::GpuWork::Item& item = *record.mutable_gpu_work()->add_items();
  item.set_kind(pb::GpuWork::QUEUED);
  if (offset_has_jumped_) {
    AddTiming(pb::GpuTiming::DELIVERED, 0, before.boundary_ns);
    assembler_.ForgetLag();
  }
  if (std::exchange(offset_has_jumped_, false) || mark.follows_gap()) {
    // An item of no length still says where the GPU was, for the step that follows.
    AddTiming(pb::GpuTiming::LOST, before.boundary_ns, now.boundary_ns - 1);
    item.set_launch_ns(now.boundary_ns - 1);
    item.set_start_ns(on_host(now));
  } else {
    item.set_launch_ns(before.boundary_ns + (now.boundary_ns - before.boundary_ns) / 2);
    item.set_start_ns(on_host(before));
    item.set_duration_ns(on_host(now) - on_host(before));
  }
  assembler_.Add(record);
}

void MarkedSteps::AddTiming(pb::GpuTiming::State state, uint64_t from_ns, uint64_t until_ns) {
  pb::Record record;
  pb::GpuTiming& timing = *record.mutable_gpu_timing();
  timing.set_state(state);
  timing.set_from_ns(from_ns);
  timing.set_until_ns(until_ns);
  assembler_.Add(record);
}

}  // namespace stallwatch
