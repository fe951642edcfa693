#include "cupti/buffers.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <list>
#include <mutex>
#include <thread>
#include <vector>

#include "core/context.h"
#include "core/scheduler.h"
#include "cupti/activity.h"

namespace fake_gpu {
namespace {

constexpr Nanos kWorkerPeriod = 100 * kMillisecond;

constexpr Nanos kDelayOfLateBuffers = 60 * kMillisecond;

// CUPTI 13 has a buffer for each thread: see CUPTI_ACTIVITY_ATTR_PER_THREAD_ACTIVITY_BUFFER in
// cupti_activity.h.
int ThreadOfRecord() {
  thread_local const int thread = gettid();
  return Version() >= 130000 ? thread : 0;
}

struct Buffer {
  struct Times {
    uint8_t* place;
    std::shared_ptr<Span> span;
  };

  uint8_t* data = nullptr;
  size_t size = 0;
  size_t record_limit = 0;  // 0 for none
  size_t used = 0;
  size_t records = 0;
  bool full = false;
  int thread = ThreadOfRecord();
  std::vector<Times> times;
};

// A Reading is one moment, on the client's clock and on ours.
struct Reading {
  uint64_t theirs = Timestamp();
  Nanos ours = Now();
};

std::atomic<CUpti_BuffersCallbackRequestFunc> request_buffer = nullptr;
std::atomic<CUpti_BuffersCallbackCompleteFunc> complete_buffer = nullptr;
std::atomic<CUpti_TimestampCallbackFunc> client_clock = nullptr;
std::atomic<size_t> dropped = 0;
std::atomic<int> waiting_threads = 0;

struct State {
  std::mutex mutex;                 // never held across a callback
  std::recursive_mutex delivering;  // a flush returns only once every buffer before it is back
  std::list<Buffer> buffers;
  Reading origin;
};

State& GetState() {
  static auto* const state = new State;
  return *state;
}

// A thread that loses the processor between the two clocks would shift every record, so take the best of a
// few.
Reading ReadClocks() {
  Reading best;
  Nanos best_gap = kUnknown;
  for (int attempt = 0; attempt < 4; ++attempt) {
    const Nanos before = Now();
    const Reading reading;
    if (reading.ours - before >= best_gap) continue;
    best_gap = reading.ours - before;
    best = reading;
  }
  return best;
}

void StartWorker() {
  static std::once_flag started;
  std::call_once(started, [] {
    static std::atomic<bool> exiting = false;
    std::atexit([] { exiting = true; });
    std::thread([] {
      for (SleepFor(kWorkerPeriod); !exiting; SleepFor(kWorkerPeriod)) FlushBuffers(Flush::kFullBuffers);
    }).detach();
  });
}

bool TryAppend(const void* record, size_t size, std::shared_ptr<Span>& span, size_t times_offset) {
  State& state = GetState();
  const std::lock_guard lock(state.mutex);
  const auto own =
      std::ranges::find(state.buffers.rbegin(), state.buffers.rend(), ThreadOfRecord(), &Buffer::thread);
  if (own == state.buffers.rend() || own->full) return false;
  Buffer& buffer = *own;
  if (buffer.used + Padded(size) > buffer.size ||
      (buffer.record_limit && buffer.records == buffer.record_limit)) {
    buffer.full = true;
    StartWorker();
    return false;
  }
  std::memcpy(buffer.data + buffer.used, record, size);
  if (span) buffer.times.push_back({buffer.data + buffer.used + times_offset, std::move(span)});
  buffer.used += Padded(size);
  ++buffer.records;
  return true;
}

// An unfinished record keeps its zeros.
void WriteTimes(const Buffer& buffer, Nanos now, const Reading& origin) {
  const Reading latest = ReadClocks();
  const double rate =
      client_clock ? static_cast<double>(latest.theirs - origin.theirs) / (latest.ours - origin.ours) : 1;
  const auto convert = [&](Nanos time) {
    return latest.theirs - static_cast<uint64_t>((latest.ours - time) * rate);
  };
  for (const auto& [place, span] : buffer.times) {
    if (span->end > now) continue;
    const uint64_t times[] = {convert(span->start), convert(span->end)};
    std::memcpy(place, times, sizeof(times));
  }
}

Nanos AdvanceGpu() {
  const auto lock = Scheduler::Get().Lock();
  return Scheduler::Get().Advance();
}

bool HasFinished(const Buffer& buffer, Nanos now) {
  return std::ranges::all_of(buffer.times, [&](const auto& times) { return times.span->end <= now; });
}

}  // namespace

void SetBufferCallbacks(CUpti_BuffersCallbackRequestFunc request,
                        CUpti_BuffersCallbackCompleteFunc complete) {
  complete_buffer = complete;
  request_buffer = request;
}

void SetClock(CUpti_TimestampCallbackFunc clock) {
  client_clock = clock;
  const Reading origin = ReadClocks();
  const std::lock_guard lock(GetState().mutex);
  GetState().origin = origin;
}

uint64_t Timestamp() {
  const CUpti_TimestampCallbackFunc clock = client_clock;
  return clock ? clock() : Now(CLOCK_REALTIME);
}

void AppendRecord(const void* record, size_t size, std::shared_ptr<Span> span, size_t times_offset) {
  if (TryAppend(record, size, span, times_offset)) return;
  Buffer fresh;
  if (const auto request = request_buffer.load()) request(&fresh.data, &fresh.size, &fresh.record_limit);
  if (fresh.data) {
    const std::lock_guard lock(GetState().mutex);
    GetState().buffers.push_back(std::move(fresh));
  }
  if (!TryAppend(record, size, span, times_offset)) ++dropped;
}

CUptiResult FlushBuffers(Flush which) {
  if (!complete_buffer) return CUPTI_ERROR_INVALID_OPERATION;
  State& state = GetState();
  const std::lock_guard delivering(state.delivering);
  const Nanos now = AdvanceGpu();

  std::list<Buffer> ready;
  std::unique_lock lock(state.mutex);
  for (auto next = state.buffers.begin(); next != state.buffers.end();) {
    const auto buffer = next++;
    const bool finished = HasFinished(*buffer, now);
    if (which == Flush::kForced || (finished && (buffer->full || which == Flush::kFinishedBuffers))) {
      ready.splice(ready.end(), state.buffers, buffer);
    }
  }
  const Reading origin = state.origin;
  lock.unlock();

  for (const Buffer& buffer : ready) WriteTimes(buffer, now, origin);
  // CUPTI 13 may hand buffers back after the flush has returned: see torch/profiler/_cuspy/core.py in
  // PyTorch 2.16.
  const bool is_late = GetSettings().cupti == CuptiState::kLate && !ready.empty();
  const auto hand_back = [is_late, ready, complete = complete_buffer.load()] {
    if (is_late) SleepFor(kDelayOfLateBuffers);
    for (const Buffer& buffer : ready) complete(nullptr, 0, buffer.data, buffer.size, buffer.used);
  };
  if (is_late) {
    std::thread(hand_back).detach();
  } else {
    hand_back();
  }
  return CUPTI_SUCCESS;
}

bool HasAllFinished() {
  const Nanos now = AdvanceGpu();
  const std::lock_guard lock(GetState().mutex);
  return std::ranges::all_of(GetState().buffers, [&](const Buffer& each) { return HasFinished(each, now); });
}

void KeepBuffer() {
  static std::once_flag kept;
  std::call_once(kept, [] {
    static Buffer& buffer = *new Buffer;
    if (const auto request = request_buffer.load()) request(&buffer.data, &buffer.size, &buffer.record_limit);
  });
}

void DropRecord() { ++dropped; }

size_t TakeDroppedCount() { return dropped.exchange(0); }

void AwaitRecordedWork() {
  ++waiting_threads;
  while (!HasAllFinished()) SleepFor(10 * kMillisecond);
  --waiting_threads;
}

void CrashIfTornDownWhileWaiting() {
  static std::once_flag added;
  std::call_once(added, [] {
    std::atexit([] {
      if (waiting_threads == 0 || InForkedChild()) return;
      std::fputs("fake_gpu: CUPTI was torn down while a thread was inside it\n", stderr);
      std::abort();
    });
  });
}

}  // namespace fake_gpu
