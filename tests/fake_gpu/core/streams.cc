#include "core/streams.h"

#include <unistd.h>

#include "core/api_call.h"
#include "core/capture.h"
#include "core/context.h"
#include "core/scheduler.h"
#include "core/truth_log.h"

namespace fake_gpu {
namespace {

// A real host can run about this many operations ahead of one stream.
constexpr size_t kQueueDepth = 1024;

std::atomic<uint32_t> last_stream_id = 7 + kMaxDevices;

Stream& LegacyStream(int device) {
  static Stream* const streams = [] {
    auto* all = new Stream[kMaxDevices];
    for (int ordinal = 0; ordinal < kMaxDevices; ++ordinal) {
      all[ordinal].device = ordinal;
      all[ordinal].id = 7 + ordinal;  // profilers show the first default stream as 7
      all[ordinal].legacy = true;
    }
    return all;
  }();
  return streams[device];
}

void OrderAfter(Stream& stream, std::shared_ptr<Span> span) {
  Operation wait;
  wait.after = std::move(span);
  Scheduler::Get().Enqueue(stream, std::move(wait));
}

// The legacy stream and the blocking streams of its device each wait for the other's earlier work.
cudaError_t KeepLegacyOrder(Stream& stream) {
  if (!stream.legacy && !stream.blocking) return cudaSuccess;
  if (stream.legacy) FAKE_GPU_TRY(CheckLegacyStreamUse(stream.device));
  Scheduler& scheduler = Scheduler::Get();
  for (Stream* other : scheduler.BusyStreams()) {
    if (other->device == stream.device && (stream.legacy ? other->blocking : other->legacy)) {
      OrderAfter(stream, scheduler.Mark(*other));
    }
  }
  return cudaSuccess;
}

// Any call that queues something blocks while the queue is full. The release notes of CUPTI 12.4 say so,
// under CUPTI_ACTIVITY_OVERHEAD_COMMAND_BUFFER_FULL.
void AwaitRoom(const Stream& stream, std::unique_lock<std::mutex>& lock) {
  Scheduler::Get().Advance();
  while (stream.entries >= kQueueDepth && StickyError() == cudaSuccess) {
    lock.unlock();
    SpinFor(10 * kMicrosecond);
    lock.lock();
    Scheduler::Get().Advance();
  }
}

cudaError_t CheckHostMayLookAt(Stream& stream) {
  if (stream.capture) return Invalidate(*stream.capture, cudaErrorStreamCaptureUnsupported);
  FAKE_GPU_TRY(CheckUnsafeCall());
  return KeepLegacyOrder(stream);
}

cudaError_t CheckHostMayLookAt(const Event& event) {
  if (const auto capture = event.capture.lock()) return Invalidate(*capture, cudaErrorCapturedEvent);
  return CheckUnsafeCall();
}

cudaError_t WaitForAll(const std::vector<std::shared_ptr<Span>>& spans, bool sleep = false) {
  const Nanos start = Now();
  cudaError_t result = cudaSuccess;
  for (const auto& span : spans) {
    if (span) result = Scheduler::Get().Wait(span->end, sleep);
  }
  const ApiCall* call = ApiCall::Outermost();
  LogCall("sync", call ? call->name : "", CurrentDevice(), start);
  // A kernel that has just faulted leaves nothing to wait for.
  return result != cudaSuccess ? result : StickyError();
}

}  // namespace

Stream* NewStream(unsigned flags, int priority) {
  auto* stream = new Stream;
  stream->device = CurrentDevice();
  stream->id = ++last_stream_id;
  stream->blocking = !(flags & cudaStreamNonBlocking);
  stream->priority = priority;
  return stream;
}

Stream& ToStream(cudaStream_t handle) {
  if (handle == nullptr || handle == cudaStreamLegacy) return LegacyStream(CurrentDevice());
  if (handle != cudaStreamPerThread) return *reinterpret_cast<Stream*>(handle);
  thread_local std::array<Stream*, kMaxDevices> per_thread{};
  Stream*& stream = per_thread[CurrentDevice()];
  if (!stream) stream = NewStream(cudaStreamDefault, 0);
  return *stream;
}

cudaError_t Submit(Stream& stream, Operation operation) {
  thread_local const int thread = gettid();
  Scheduler& scheduler = Scheduler::Get();
  auto lock = scheduler.Lock();
  if (stream.capture) return CaptureOperation(stream, std::move(operation));

  if (operation.graph == 0) AwaitRoom(stream, lock);
  FAKE_GPU_TRY(StickyError());
  FAKE_GPU_TRY(KeepLegacyOrder(stream));

  stream.ends_in_count = operation.kernel && operation.kernel->counts;
  operation.thread = thread;
  if (const ApiCall* call = ApiCall::Outermost()) operation.correlation = call->correlation;
  if (Tracer* tracer = ActiveTracer()) {
    lock.unlock();
    tracer->Queue(operation, stream);
    lock.lock();
  }
  scheduler.Enqueue(stream, std::move(operation));
  return cudaSuccess;
}

cudaError_t QueryStream(Stream& stream) {
  const auto lock = Scheduler::Get().Lock();
  FAKE_GPU_TRY(CheckHostMayLookAt(stream));
  Scheduler::Get().Advance();
  FAKE_GPU_TRY(StickyError());
  return stream.operations.empty() ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t SynchronizeStream(Stream& stream) {
  auto lock = Scheduler::Get().Lock();
  FAKE_GPU_TRY(CheckHostMayLookAt(stream));
  const auto span = Scheduler::Get().Mark(stream);
  lock.unlock();
  return WaitForAll({span});
}

cudaError_t SynchronizeDevice() {
  auto lock = Scheduler::Get().Lock();
  FAKE_GPU_TRY(CheckDeviceSynchronize(CurrentDevice()));
  lock.unlock();
  return DrainDevice(CurrentDevice());
}

cudaError_t DrainDevice(int device) {
  Scheduler& scheduler = Scheduler::Get();
  auto lock = scheduler.Lock();
  std::vector<std::shared_ptr<Span>> spans;
  for (Stream* stream : scheduler.BusyStreams()) {
    if (stream->device == device) spans.push_back(scheduler.Mark(*stream));
  }
  lock.unlock();
  return WaitForAll(spans);
}

cudaError_t RecordEvent(Event& event, Stream& stream) {
  auto lock = Scheduler::Get().Lock();
  if (!stream.capture) AwaitRoom(stream, lock);
  event.capture = stream.capture;
  event.front = stream.front;
  event.span = nullptr;
  if (stream.capture) return cudaSuccess;
  FAKE_GPU_TRY(KeepLegacyOrder(stream));
  event.span = Scheduler::Get().Mark(stream);
  return cudaSuccess;
}

cudaError_t WaitForEvent(Stream& stream, const Event& event) {
  const auto lock = Scheduler::Get().Lock();
  if (!event.capture.expired()) return JoinCapture(stream, event);
  if (event.span && !stream.capture) OrderAfter(stream, event.span);
  return cudaSuccess;
}

cudaError_t QueryEvent(const Event& event) {
  const auto lock = Scheduler::Get().Lock();
  FAKE_GPU_TRY(CheckHostMayLookAt(event));
  const Nanos now = Scheduler::Get().Advance();
  FAKE_GPU_TRY(StickyError());
  return !event.span || event.span->end <= now ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t SynchronizeEvent(const Event& event) {
  auto lock = Scheduler::Get().Lock();
  FAKE_GPU_TRY(CheckHostMayLookAt(event));
  const auto span = event.span;
  lock.unlock();
  return WaitForAll({span}, event.flags & cudaEventBlockingSync);
}

cudaError_t ElapsedTime(const Event& first, const Event& second, float* milliseconds) {
  const auto lock = Scheduler::Get().Lock();
  const Nanos now = Scheduler::Get().Advance();
  for (const Event* event : {&first, &second}) {
    if (!event->span || (event->flags & cudaEventDisableTiming)) return cudaErrorInvalidResourceHandle;
    if (event->span->end > now) return cudaErrorNotReady;
  }
  *milliseconds = static_cast<double>(second.span->end - first.span->end) / kMillisecond;
  return cudaSuccess;
}

}  // namespace fake_gpu
