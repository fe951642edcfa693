#include "shim/hooks/cuda/gpu_marks.h"

#include <algorithm>
#include <atomic>
#include <iterator>
#include <utility>

#include "shim/core/handlers.h"
#include "shim/events/boundaries.h"
#include "shim/events/gpu_records.h"
#include "shim/hooks/cuda/driver.h"
#include "shim/hooks/cuda/launchers.h"
#include "shim/hooks/cuda/mark_places.h"

namespace stallwatch::shim {
namespace {

// With cold caches a mark takes 18 us of an H100's host, so one in this time costs 0.45% of it.
constexpr int64_t kTimeForMark = 4 * kMillisecond;
// A host that is far ahead queues many steps at once, so unused time is saved up for this many marks.
constexpr int64_t kMaxMarks = 1024;
constexpr int64_t kMarksToBeginRun = 128;
// A run that has passed this many updates holds a whole step.
constexpr int kUpdatesInRun = 2;
constexpr uint64_t kBetweenReadings = 20 * kMillisecond;
// Recording an event takes longer than this only if it waits in a full queue, or for a core.
constexpr uint64_t kLongestRecording = 100 * kMicrosecond;
// An event is usually recorded within this time of its boundary.
constexpr uint64_t kUsualDelay = 100 * kMicrosecond;

struct Mark {
  CUevent event = nullptr;
  MarkPlace place;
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
  bool Record(const MarkPlace& place, const GpuMarkRecord& record);
  CUresult Measure(Mark& mark, uint64_t now_ns);

  // The marks from `read_` up to `placed_` are queued.
  Mark marks_[kMaxMarks];
  uint64_t placed_ = 0;
  uint64_t read_ = 0;
  uint64_t marked_devices_ = 0;  // This has a bit for each device that has had a mark.
  uint64_t read_ns_ = 0;
  Mark last_read_[kMaxMarkedDevices];
  // Has a bit for each device whose last mark has reached the collector.
  uint64_t comparable_devices_ = 0;

  int64_t saved_ns_ = 0;
  uint64_t saved_until_ns_ = 0;
  bool is_in_run_ = false;
  int updates_in_run_ = 0;
  bool last_boundary_has_mark_ = false;

  MarkPlaces places_;
};

// Time is saved up at the rate 1/`divisor`, and a run begins once `to_begin_ns` has been saved.
struct Saving {
  int64_t divisor;
  int64_t to_begin_ns;
};

// At the low rate, runs are half as long and come every 2 s, so that a change of pace is soon seen.
Saving CurrentSaving() {
  const bool is_low = shared_process->cuda.marks_wanted.load(std::memory_order_relaxed) == MarkRate::kLow;
  return is_low ? Saving{8, kMarksToBeginRun / 2 * kTimeForMark} : Saving{1, kMarksToBeginRun * kTimeForMark};
}

bool Marks::IsInRun(wire::Event event, uint64_t now_ns) {
  const auto passed_ns = static_cast<int64_t>(now_ns - std::exchange(saved_until_ns_, now_ns));
  const Saving saving = CurrentSaving();
  saved_ns_ = std::min(saved_ns_ + passed_ns / saving.divisor, kMaxMarks * kTimeForMark);
  const bool has_whole_step = updates_in_run_ >= kUpdatesInRun || !places_.has_trained();
  if (is_in_run_ && saved_ns_ <= (has_whole_step ? 0 : -kMaxMarks * kTimeForMark)) is_in_run_ = false;
  if (!is_in_run_ && saved_ns_ >= saving.to_begin_ns) {
    is_in_run_ = true;
    updates_in_run_ = 0;
  }
  if (event == wire::Event::kOptimizerEnd || event == wire::Event::kStepReplay)
    updates_in_run_ = std::min(updates_in_run_ + 1, kUpdatesInRun);
  return is_in_run_;
}

// Like any call, this one blocks while the queue is full, and the job's next launch would have waited in its
// place.
bool RecordEvent(CUevent event, CUstream stream, uint64_t begin_ns) {
  this_thread.shared->wait.store(wire::WaitKind::kGpu, std::memory_order_relaxed);
  const CUresult result = driver.record_event(event, stream);
  this_thread.shared->wait.store(wire::WaitKind::kNone, std::memory_order_relaxed);
  if (const uint64_t taken_ns = NowNs() - begin_ns; taken_ns > kLongestRecording)
    Count(static_cast<uint32_t>(wire::WaitKind::kGpu), taken_ns);
  return result == CUDA_SUCCESS;
}

bool Marks::Record(const MarkPlace& place, const GpuMarkRecord& record) {
  const InContext in_context(place.context);
  Mark& mark = At(placed_);
  if (mark.event != nullptr && mark.place.context != place.context)
    driver.destroy_event(std::exchange(mark.event, nullptr));
  if (mark.event == nullptr && driver.create_event(&mark.event, CU_EVENT_DEFAULT) != CUDA_SUCCESS)
    return false;

  // The collector aligns a GPU's clock with the host's by events that the GPU passes while it is idle, and
  // the first may be the only such event. If recording it is slow, as when the thread loses its core, the
  // host's time of it is unknown, and so it is recorded once more.
  const bool is_first = (marked_devices_ & DeviceBit(place.device)) == 0;
  marked_devices_ |= DeviceBit(place.device);
  uint64_t begin_ns = NowNs();
  if (!RecordEvent(mark.event, place.stream, begin_ns)) return false;
  if (is_first && NowNs() - begin_ns > kLongestRecording) {
    begin_ns = NowNs();
    if (!RecordEvent(mark.event, place.stream, begin_ns)) return false;
  }

  mark.place = place;
  mark.record = record;
  // The collector aligns the GPU's clock with the host's by the earliest time at which the GPU can have
  // passed this event. That is normally the boundary's time, but the event may be recorded much later: the
  // first one waits while the driver's functions are looked up. The later time is then passed on, less the
  // usual delay, which would otherwise be counted as work of an idle GPU.
  if (begin_ns > record.boundary_ns + kUsualDelay) mark.record.unreached_ns = begin_ns - kUsualDelay;
  ++placed_;
  saved_ns_ -= kTimeForMark;
  return true;
}

bool Marks::AddBoundary(wire::Event event, uint64_t boundary_ns) {
  std::span<const MarkPlace> places;
  if (IsInRun(event, boundary_ns) && !IsCapturing()) places = places_.Choose(event);
  if (placed_ - read_ + places.size() > kMaxMarks) places = {};
  const bool follows_gap = !std::exchange(last_boundary_has_mark_, !places.empty());
  return std::ranges::all_of(places, [&](const MarkPlace& place) {
    return Record(place, {.boundary_ns = boundary_ns,
                          .follows_gap = follows_gap,
                          .device = place.device,
                          .has_more_devices = &place != &places.back()});
  });
}

CUresult Marks::Measure(Mark& mark, uint64_t now_ns) {
  const uint32_t device = mark.place.device;
  if (!IsInUse(device)) return CUDA_ERROR_CONTEXT_IS_DESTROYED;
  const InContext in_context(mark.place.context);
  CUresult result = driver.query_event(mark.event);
  if (result == CUDA_ERROR_NOT_READY) mark.record.unreached_ns = std::max(mark.record.unreached_ns, now_ns);
  if (result != CUDA_SUCCESS) return result;

  Mark& before = last_read_[device];
  if ((comparable_devices_ & DeviceBit(device)) != 0 && before.place == mark.place) {
    float milliseconds = 0;
    result = driver.elapsed_time(&milliseconds, before.event, mark.event);
    mark.record.elapsed_ns = static_cast<uint64_t>(std::max(0.0, double{milliseconds} * kMillisecond));
  }
  // This event is kept to measure the next from, and the one that was kept takes its turn in the queue.
  std::swap(before.event, mark.event);
  std::swap(before.place, mark.place);
  comparable_devices_ |= DeviceBit(device);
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
    if (count > 0 && !WriteGpuMarks(recording.Write(), {passed, count}, places_.used_devices()))
      comparable_devices_ = 0;
  }
  return result == CUDA_SUCCESS || result == CUDA_ERROR_NOT_READY;
}

uint64_t Marks::NextDueNs() const {
  if (is_in_run_) return 0;
  const Saving saving = CurrentSaving();
  const uint64_t next_run_ns = saved_until_ns_ + (saving.to_begin_ns - saved_ns_) * saving.divisor;
  return read_ < placed_ ? std::min(next_run_ns, read_ns_ + kBetweenReadings) : next_run_ns;
}

enum class MarkState { kNoLaunchYet, kAllowed, kStarted, kStopped };

constinit std::atomic<MarkState> mark_state{MarkState::kNoLaunchYet};
// For a moment after a change of the stepping thread, two threads may think that they are it.
constinit std::atomic<bool> marks_are_busy{false};
constinit Marks marks;

bool StartMarks(const Recording& recording) {
  if (!LoadDriverApi()) return false;
  WriteGpuMarks(recording.Write(), {}, 0);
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
  if (shared_process->cuda.marks_wanted.load() != MarkRate::kNone &&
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
