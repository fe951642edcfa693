#include "collector/steps/marked_steps.h"

#include <algorithm>
#include <utility>

namespace stallwatch {
namespace {

// The GPU's clock and the host's drift apart by less than one part in this many. The offset is lowered at
// that rate, and the next mark that finds the GPU idle raises it again.
constexpr int64_t kDrift = 10'000;
constexpr int64_t kLargestDriftNs = kMillisecond;
// A GPU that is this far behind is never found idle. Its offset is left alone, or those of two GPUs would
// part.
constexpr int64_t kFarBehindNs = 20 * kMillisecond;

// A record may hold any number, and sums of such times must not overflow.
int64_t Bounded(uint64_t time_ns) { return static_cast<int64_t>(std::min(time_ns, uint64_t{1} << 60)); }

}  // namespace

MarkedSteps::MarkedSteps(uint32_t process, RecordSink sink)
    : assembler_(
          process, [](uint32_t) { return std::string_view(); },
          [this, sink = std::move(sink)](const pb::Record& summed) {
            pb::Record record = summed;
            record.mutable_gpu_step()->set_from_marks(true);
            record.mutable_gpu_step()->set_devices(devices_);
            record.mutable_gpu_step()->set_used_devices(used_devices_);
            sink(record);
          }) {}

void MarkedSteps::Add(const pb::Record& record) {
  if (record.has_step()) assembler_.Add(record);
  if (record.has_gpu_marks()) AddMarks(record.time_ns(), record.gpu_marks());
}

void MarkedSteps::AddMarks(uint64_t read_ns, const pb::GpuMarks& marks) {
  // From here on, steps wait for their marks. Where there are none, work counts as lost.
  AddTiming(pb::GpuTiming::ON, 0, 0);
  used_devices_ = marks.used_devices();

  std::vector<Passage> passages(marks.marks_size());
  std::array<std::vector<int>, kMaxDevices> comparable;
  const auto tie = [&](uint32_t device) {
    if (!comparable[device].empty()) TieClock(clocks_[device], read_ns, marks, comparable[device], passages);
    comparable[device].clear();
  };
  for (int index = 0; index < marks.marks_size(); ++index) {
    const uint32_t device = marks.marks(index).device() % kMaxDevices;
    if (!marks.marks(index).has_elapsed_ns()) tie(device);
    comparable[device].push_back(index);
  }
  for (uint32_t device = 0; device < kMaxDevices; ++device) tie(device);

  for (int index = 0; index < marks.marks_size(); ++index) {
    const pb::GpuMarks::Mark& mark = marks.marks(index);
    joined_.before_ns = std::max(joined_.before_ns, passages[index].before_ns);
    joined_.passed_ns = std::max(joined_.passed_ns, passages[index].passed_ns);
    joined_.has_jumped |= passages[index].has_jumped;
    joined_.devices |= uint64_t{1} << mark.device() % kMaxDevices;
    if (!mark.has_more_devices()) AddBoundary(mark, std::exchange(joined_, {}));
  }
  if (last_boundary_ns_ != 0) AddTiming(pb::GpuTiming::DELIVERED, 0, last_boundary_ns_);
}

void MarkedSteps::TieClock(Clock& clock, uint64_t read_ns, const pb::GpuMarks& marks,
                           std::span<const int> indexes, std::vector<Passage>& passages) {
  const bool goes_on = clock.last_ns && marks.marks(indexes.front()).has_elapsed_ns();
  const int64_t begin_ns = goes_on ? *clock.last_ns : 0;
  int64_t gpu_ns = begin_ns;
  int64_t least_ns = INT64_MIN;
  bool is_far_behind = true;
  for (const int index : indexes) {
    const pb::GpuMarks::Mark& mark = marks.marks(index);
    passages[index].before_ns = gpu_ns;
    gpu_ns = Bounded(gpu_ns + Bounded(mark.elapsed_ns()));
    passages[index].passed_ns = gpu_ns;
    least_ns = std::max(least_ns, Bounded(std::max(mark.boundary_ns(), mark.unreached_ns())) - gpu_ns);
    is_far_behind &= gpu_ns + clock.offset_ns - Bounded(mark.boundary_ns()) > kFarBehindNs;
  }

  const int64_t drift_ns = is_far_behind ? 0 : (gpu_ns - begin_ns) / kDrift;
  const int64_t drifted_ns = goes_on ? clock.offset_ns - drift_ns : least_ns;
  const int64_t offset_ns = std::max(least_ns, std::min(drifted_ns, Bounded(read_ns) - gpu_ns));
  passages[indexes.front()].has_jumped = !goes_on || std::abs(offset_ns - drifted_ns) > kLargestDriftNs;
  for (const int index : indexes) {
    passages[index].before_ns += offset_ns;
    passages[index].passed_ns += offset_ns;
  }
  clock = {gpu_ns, offset_ns};
}

void MarkedSteps::AddBoundary(const pb::GpuMarks::Mark& mark, const Passage& passage) {
  const uint64_t before_ns = last_boundary_ns_;
  const uint64_t boundary_ns = std::max<uint64_t>(Bounded(mark.boundary_ns()), before_ns + 1);
  last_boundary_ns_ = boundary_ns;
  const bool has_lost_device = (std::exchange(devices_, passage.devices) & ~passage.devices) != 0;
  const int64_t start_ns = std::max(passage.before_ns, Bounded(boundary_ns));
  const int64_t end_ns = std::max(passage.passed_ns, Bounded(boundary_ns));
  // If this boundary was passed earlier than the last one, a GPU that has now lost its marks was behind the
  // others. Training did not wait for that GPU's work, so the work must not delay the following steps.
  const bool has_gone_back = has_lost_device && end_ns < last_end_ns_;
  last_end_ns_ = end_ns;

  pb::Record record;
  pb::GpuWork::Item& item = *record.mutable_gpu_work()->add_items();
  item.set_kind(pb::GpuWork::QUEUED);
  if (passage.has_jumped || has_gone_back) {
    AddTiming(pb::GpuTiming::DELIVERED, 0, before_ns);
    assembler_.ForgetLag();
  }
  if (has_gone_back) assembler_.DropWaitingItems();
  if (passage.has_jumped || has_gone_back || mark.follows_gap()) {
    // An item of no length still says where the GPU was, for the step that follows.
    AddTiming(pb::GpuTiming::LOST, before_ns, boundary_ns - 1);
    item.set_launch_ns(boundary_ns - 1);
    item.set_start_ns(end_ns);
  } else {
    item.set_launch_ns(before_ns + (boundary_ns - before_ns) / 2);
    item.set_start_ns(start_ns);
    item.set_duration_ns(end_ns - start_ns);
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
