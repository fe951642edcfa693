#include "shim/hooks/cuda/gpu_marks.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <iterator>
#include <utility>

#include "shim/core/handlers.h"
#include "shim/events/boundaries.h"
#include "shim/events/gpu_records.h"
#include "shim/hooks/cuda/driver.h"
#include "shim/hooks/cuda/launch_table.h"

namespace stallwatch::shim {
namespace {

// A mark takes three calls of a microsecond or two each, so one in this time costs about 0.1% of it.
constexpr int64_t kTimeForMark = 4 * kMillisecond;
// A host that is far ahead queues many steps at once, so unused time is saved up for this many marks.
constexpr int64_t kMaxMarks = 1024;
constexpr int64_t kMarksToBeginRun = 128;
// A run that has passed this many updates holds a whole step.
constexpr int kUpdatesInRun = 2;
constexpr uint64_t kBetweenReadings = 20 * kMillisecond;
// Recording an event takes longer than this only if it waits in a full queue.
constexpr uint64_t kLongestRecording = 100 * kMicrosecond;
// Marks move to another device once their own has had no part in the launches before this many boundaries.
// That is a few steps' worth, so models that take turns on several devices do not pass them around.
constexpr int kBoundariesToLeaveDevice = 16;

struct Place {
  bool operator==(const Place&) const = default;

  uint32_t device = 0;
  CUcontext context = nullptr;
  CUstream stream = nullptr;
};

struct Mark {
  CUevent event = nullptr;
  Place place;
  GpuMarkRecord record;
};

class Marks {
 public:
  // These two return false if a call of the driver has failed.
  bool AddBoundary(wire::Event event, uint64_t boundary_ns);
  bool Read(const Recording& recording, uint64_t now_ns);

  // Returns the time from which a boundary needs to be looked at.
  uint64_t NextDueNs() const;

 private:
  Mark& At(uint64_t number) { return marks_[number % kMaxMarks]; }
  bool IsInRun(wire::Event event, uint64_t now_ns);
  void ChooseDevice(uint64_t launched_on);
  void ChooseStream(wire::Event event, uint32_t device);
  bool Record(const Place& place, uint64_t boundary_ns);
  CUresult Measure(Mark& mark, uint64_t now_ns);

  // The marks from `read_` up to `placed_` are queued. The one before them is kept, to measure the next from.
  Mark marks_[kMaxMarks];
  uint64_t placed_ = 0;
  uint64_t read_ = 0;
  uint64_t read_ns_ = 0;
  bool has_lost_record_ = false;

  int64_t saved_ns_ = 0;
  uint64_t saved_until_ns_ = 0;
  bool is_in_run_ = false;
  int updates_in_run_ = 0;
  bool last_boundary_has_mark_ = false;

  std::optional<uint32_t> device_;
  int boundaries_without_device_ = 0;
  uint64_t devices_since_mark_ = 0;

  std::optional<CUstream> stream_;
  uint32_t stream_device_ = 0;
  bool has_trained_ = false;
};

bool Marks::IsInRun(wire::Event event, uint64_t now_ns) {
  const auto passed_ns = static_cast<int64_t>(now_ns - std::exchange(saved_until_ns_, now_ns));
  saved_ns_ = std::min(saved_ns_ + passed_ns, kMaxMarks * kTimeForMark);
  const bool has_whole_step = updates_in_run_ >= kUpdatesInRun || !has_trained_;
  if (is_in_run_ && saved_ns_ <= (has_whole_step ? 0 : -kMaxMarks * kTimeForMark)) is_in_run_ = false;
  if (!is_in_run_ && saved_ns_ >= kMarksToBeginRun * kTimeForMark) {
    is_in_run_ = true;
    updates_in_run_ = 0;
  }
  if (event == wire::Event::kOptimizerEnd || event == wire::Event::kStepReplay)
    updates_in_run_ = std::min(updates_in_run_ + 1, kUpdatesInRun);
  return is_in_run_;
}

// The events of two devices cannot be compared, so marks keep to one. In a step that spans several, each
// waits for the others' results, and so all have the same pace.
void Marks::ChooseDevice(uint64_t launched_on) {
  if (launched_on == 0) return;
  if (device_ && (launched_on & DeviceBit(*device_)) != 0) {
    boundaries_without_device_ = 0;
  } else if (!device_ || ++boundaries_without_device_ >= kBoundariesToLeaveDevice) {
    device_ = std::countr_zero(launched_on);
    boundaries_without_device_ = 0;
  }
  devices_since_mark_ |= launched_on;
}

// Marks stay on the stream that the model runs on, also at boundaries that a prefetcher passes on another.
void Marks::ChooseStream(wire::Event event, uint32_t device) {
  using enum wire::Event;
  const bool trains = event == kBackwardBegin || event == kOptimizerBegin || event == kStepReplay;
  const bool calls_model = event == kForward || event == kForwardNoGrad || event == kCompiledBegin;
  if (trains || (calls_model && !has_trained_) || placed_ == 0 || device != stream_device_) {
    stream_ = CurrentTorchStream(device);
    stream_device_ = device;
  }
  has_trained_ |= trains;
}

bool Marks::Record(const Place& place, uint64_t boundary_ns) {
  const InContext in_context(place.context);
  // Code with a runtime of its own begins a capture without passing a wrapper.
  CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
  if (driver.is_capturing(place.stream, &capture) != CUDA_SUCCESS ||
      capture != CU_STREAM_CAPTURE_STATUS_NONE) {
    last_boundary_has_mark_ = false;
    return true;
  }
  Mark& mark = At(placed_);
  if (mark.event != nullptr && mark.place.context != place.context)
    driver.destroy_event(std::exchange(mark.event, nullptr));
  if (mark.event == nullptr && driver.create_event(&mark.event, CU_EVENT_DEFAULT) != CUDA_SUCCESS)
    return false;

  // Like any call, this one blocks while the queue is full, and the job's next launch would have waited in
  // its place.
  const uint64_t begin_ns = NowNs();
  this_thread.shared->wait.store(wire::WaitKind::kGpu, std::memory_order_relaxed);
  const CUresult result = driver.record_event(mark.event, place.stream);
  this_thread.shared->wait.store(wire::WaitKind::kNone, std::memory_order_relaxed);
  if (const uint64_t taken_ns = NowNs() - begin_ns; taken_ns > kLongestRecording)
    Count(static_cast<uint32_t>(wire::WaitKind::kGpu), taken_ns);
  if (result != CUDA_SUCCESS) return false;

  mark.place = place;
  mark.record = {.boundary_ns = boundary_ns,
                 .follows_gap = !last_boundary_has_mark_,
                 .gpu_worked = (devices_since_mark_ & DeviceBit(place.device)) != 0,
                 .other_gpus_worked = (devices_since_mark_ & ~DeviceBit(place.device)) != 0};
  last_boundary_has_mark_ = true;
  devices_since_mark_ = 0;
  ++placed_;
  saved_ns_ -= kTimeForMark;
  return true;
}

bool Marks::AddBoundary(wire::Event event, uint64_t boundary_ns) {
  const bool is_in_run = IsInRun(event, boundary_ns);
  ChooseDevice(recent_training_devices.exchange(0, std::memory_order_relaxed));
  const bool has_room = placed_ - read_ + 1 < kMaxMarks;
  if (is_in_run && device_ && has_room && !IsCapturing() && IsInUse(*device_)) {
    const uint32_t device = *device_;
    ChooseStream(event, device);
    CUcontext context = ContextOf(device);
    if (stream_ && context != nullptr) return Record({device, context, *stream_}, boundary_ns);
  }
  last_boundary_has_mark_ = false;
  return true;
}

CUresult Marks::Measure(Mark& mark, uint64_t now_ns) {
  if (!IsInUse(mark.place.device)) return CUDA_ERROR_CONTEXT_IS_DESTROYED;
  const InContext in_context(mark.place.context);
  const CUresult state = driver.query_event(mark.event);
  if (state == CUDA_ERROR_NOT_READY) mark.record.unreached_ns = now_ns;
  if (state != CUDA_SUCCESS || read_ == 0 || At(read_ - 1).place != mark.place ||
      std::exchange(has_lost_record_, false))
    return state;
  float milliseconds = 0;
  const CUresult result = driver.elapsed_time(&milliseconds, At(read_ - 1).event, mark.event);
  mark.record.elapsed_ns = static_cast<uint64_t>(std::max(0.0, double{milliseconds} * kMillisecond));
  return result;
}

bool Marks::Read(const Recording& recording, uint64_t now_ns) {
  if (read_ == placed_ || now_ns - read_ns_ < kBetweenReadings || IsCapturing()) return true;
  read_ns_ = now_ns;
  static constinit GpuMarkRecord passed[128];
  CUresult result = CUDA_SUCCESS;
  while (read_ < placed_ && result == CUDA_SUCCESS) {
    size_t count = 0;
    for (; read_ < placed_ && count < std::size(passed); ++read_) {
      result = Measure(At(read_), now_ns);
      if (result != CUDA_SUCCESS) break;
      passed[count++] = At(read_).record;
    }
    if (count > 0 && !WriteGpuMarks(recording.Write(), {passed, count})) has_lost_record_ = true;
  }
  return result == CUDA_SUCCESS || result == CUDA_ERROR_NOT_READY;
}

uint64_t Marks::NextDueNs() const {
  if (is_in_run_) return 0;
  const uint64_t next_run_ns = saved_until_ns_ + (kMarksToBeginRun * kTimeForMark - saved_ns_);
  return read_ < placed_ ? std::min(next_run_ns, read_ns_ + kBetweenReadings) : next_run_ns;
}

enum class MarkState { kNoLaunchYet, kAllowed, kStarted, kStopped };

constinit std::atomic<MarkState> mark_state{MarkState::kNoLaunchYet};
// For a moment after a change of the stepping thread, two threads may think that they are it.
constinit std::atomic<bool> marks_are_busy{false};
constinit Marks marks;

bool StartMarks(const Recording& recording) {
  if (!LoadDriverApi()) return false;
  WriteGpuMarks(recording.Write(), {});
  MarkState allowed = MarkState::kAllowed;
  return mark_state.compare_exchange_strong(allowed, MarkState::kStarted);
}

// Runs `use`, which returns false if the marks must end.
template <typename Use>
void UseMarks(Use use) {
  const Recording recording;
  if (!recording || marks_are_busy.exchange(true, std::memory_order_acquire)) return;
  if (mark_state != MarkState::kStopped && !use(recording)) mark_state = MarkState::kStopped;
  next_gpu_mark_ns.store(mark_state == MarkState::kStopped ? UINT64_MAX : marks.NextDueNs(),
                         std::memory_order_relaxed);
  marks_are_busy.store(false, std::memory_order_release);
}

// A child cannot use CUDA once its parent has.
void StopMarksInChild() {
  if (mark_state != MarkState::kNoLaunchYet) StopGpuMarks();
}
STALLWATCH_ADD_HANDLER(after_fork, StopMarksInChild)

}  // namespace

void AllowGpuMarks() {
  MarkState before = MarkState::kNoLaunchYet;
  if (shared_process->cuda.marks_wanted.load() != 0 &&
      mark_state.compare_exchange_strong(before, MarkState::kAllowed))
    next_gpu_mark_ns = 0;
}

void StopGpuMarks() {
  mark_state = MarkState::kStopped;
  next_gpu_mark_ns = UINT64_MAX;
}

void MarkGpu(wire::Event event, uint64_t boundary_ns) {
  UseMarks([&](const Recording& recording) {
    return (mark_state == MarkState::kStarted || StartMarks(recording)) &&
           marks.AddBoundary(event, boundary_ns) && marks.Read(recording, boundary_ns);
  });
}

void ReadGpuMarks() {
  if (mark_state.load(std::memory_order_relaxed) != MarkState::kStarted) return;
  UseMarks([](const Recording& recording) { return marks.Read(recording, NowNs()); });
}

}  // namespace stallwatch::shim
