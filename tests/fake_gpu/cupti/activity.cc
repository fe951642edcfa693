// libcupti: activity records.
#include "cupti/activity.h"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <map>
#include <vector>

#include "core/context.h"
#include "core/truth_log.h"
#include "cupti/buffers.h"

namespace fake_gpu {
namespace {

#if CUPTI_API_VERSION >= 130200
using KernelRecord = CUpti_ActivityKernel11;
using CopyRecord = CUpti_ActivityMemcpy6;
#elif CUPTI_API_VERSION >= 130000
using KernelRecord = CUpti_ActivityKernel10;
using CopyRecord = CUpti_ActivityMemcpy6;
#else
using KernelRecord = CUpti_ActivityKernel9;
using CopyRecord = CUpti_ActivityMemcpy5;
#endif
using MemsetRecord = CUpti_ActivityMemset4;

std::array<std::atomic<bool>, 256> enabled_kinds;
std::array<std::atomic<bool>, kCallbackIds> runtime_calls;
std::array<std::atomic<bool>, kCallbackIds> driver_calls;

// This is set from the first tracing of kernels until cuptiFinalize, whether or not tracing is disabled
// again.
std::atomic<bool> launches_are_slowed = false;

thread_local std::map<CUpti_ExternalCorrelationKind, std::vector<uint64_t>> external_ids;
thread_local bool has_external_ids = false;  // readable while the thread is torn down, unlike the map

CUptiResult SetKind(CUpti_ActivityKind kind, bool on) {
  if (static_cast<size_t>(kind) >= enabled_kinds.size()) return CUPTI_ERROR_INVALID_KIND;
  enabled_kinds[kind] = on;
  if (kind == CUPTI_ACTIVITY_KIND_RUNTIME) std::ranges::fill(runtime_calls, on);
  if (kind == CUPTI_ACTIVITY_KIND_DRIVER) std::ranges::fill(driver_calls, on);
  if (on && (kind == CUPTI_ACTIVITY_KIND_KERNEL || kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL))
    launches_are_slowed = true;
  return CUPTI_SUCCESS;
}

CUptiResult SetCall(std::array<std::atomic<bool>, kCallbackIds>& calls, CUpti_CallbackId id, bool on) {
  if (id >= calls.size()) return CUPTI_ERROR_INVALID_PARAMETER;
  calls[id] = on;
  return Attach();
}

// CUPTI 12.6 Update 2 to 13.0 spoil the first records after a change of clock:
// https://github.com/pytorch/pytorch/issues/192021.
std::atomic<int> records_to_spoil = 0;

// Returns whether a rule of this kind hits the launch. Its value is the number of launches that it hits.
bool IsHit(const Operation& operation, Rule::Action action) {
  return operation.kernel && std::ranges::any_of(operation.kernel->rules, [&](const Rule* rule) {
           if (rule->action != action) return false;
           const int64_t launch = ++rule->launches;
           return launch >= rule->first && launch < rule->first + static_cast<int64_t>(rule->value);
         });
}

template <typename Record>
void AppendWork(Record& record, CUpti_ActivityKind kind, Operation& operation, const Stream& stream) {
  if (!enabled_kinds[kind]) return;
  record.kind = kind;
  record.deviceId = stream.device;
  record.contextId = stream.device + 1;
  record.streamId = stream.id;
  record.correlationId = operation.correlation;
  record.graphId = operation.graph;
  if (IsHit(operation, Rule::Action::kDroppedRecord)) return DropRecord();
  if (IsHit(operation, Rule::Action::kInvalidRecord)) record.kind = CUPTI_ACTIVITY_KIND_INVALID;
  // cupti_activity.h says that both times are 0 where device memory was too short to collect them.
  if (IsHit(operation, Rule::Action::kZeroTimes) || (records_to_spoil > 0 && --records_to_spoil >= 0))
    return AppendRecord(&record, sizeof(record), nullptr, 0);
  if (!operation.span) operation.span = std::make_shared<Span>();
  AppendTimedRecord(record, operation.span);
}

void RecordKernel(Operation& operation, const Stream& stream) {
  if (launches_are_slowed) SpinFor(GetSettings().cupti_launch_cost);
  KernelRecord record{};
  record.name = operation.kernel->symbol.c_str();
  record.gridX = operation.grid.x;
  record.gridY = operation.grid.y;
  record.gridZ = operation.grid.z;
  record.blockX = operation.block.x;
  record.blockY = operation.block.y;
  record.blockZ = operation.block.z;
  record.registersPerThread = 32;
  const bool concurrent = enabled_kinds[CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL];
  AppendWork(record, concurrent ? CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL : CUPTI_ACTIVITY_KIND_KERNEL,
             operation, stream);
}

void RecordCopy(Operation& operation, const Stream& stream) {
  constexpr CUpti_ActivityMemcpyKind kKinds[] = {
      CUPTI_ACTIVITY_MEMCPY_KIND_HTOH, CUPTI_ACTIVITY_MEMCPY_KIND_HTOD, CUPTI_ACTIVITY_MEMCPY_KIND_DTOH,
      CUPTI_ACTIVITY_MEMCPY_KIND_DTOD, CUPTI_ACTIVITY_MEMCPY_KIND_PTOP};
  const auto memory = [&](Direction with_host) {
    if (operation.direction != with_host && operation.direction != Direction::kHostToHost)
      return CUPTI_ACTIVITY_MEMORY_KIND_DEVICE;
    return operation.pageable ? CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE : CUPTI_ACTIVITY_MEMORY_KIND_PINNED;
  };
  CopyRecord record{};
  record.copyKind = kKinds[static_cast<int>(operation.direction)];
  record.srcKind = memory(Direction::kHostToDevice);
  record.dstKind = memory(Direction::kDeviceToHost);
  record.bytes = operation.bytes;
  AppendWork(record, CUPTI_ACTIVITY_KIND_MEMCPY, operation, stream);
}

size_t SizeOf(CUpti_ActivityKind kind) {
  switch (kind) {
    case CUPTI_ACTIVITY_KIND_MEMCPY:
      return sizeof(CopyRecord);
    case CUPTI_ACTIVITY_KIND_MEMSET:
      return sizeof(MemsetRecord);
    case CUPTI_ACTIVITY_KIND_RUNTIME:
    case CUPTI_ACTIVITY_KIND_DRIVER:
      return sizeof(CUpti_ActivityAPI);
    case CUPTI_ACTIVITY_KIND_EXTERNAL_CORRELATION:
      return sizeof(CUpti_ActivityExternalCorrelation);
    default:
      return sizeof(KernelRecord);
  }
}

}  // namespace

void RecordCall(const ApiCall& call) {
  const bool runtime = call.domain == CUPTI_CB_DOMAIN_RUNTIME_API;
  if (&call != ApiCall::Outermost() || !(runtime ? runtime_calls : driver_calls)[call.id]) return;
  if (has_external_ids && enabled_kinds[CUPTI_ACTIVITY_KIND_EXTERNAL_CORRELATION]) {
    for (const auto& [kind, ids] : external_ids) {
      CUpti_ActivityExternalCorrelation link{};
      link.kind = CUPTI_ACTIVITY_KIND_EXTERNAL_CORRELATION;
      link.externalKind = kind;
      link.externalId = ids.back();
      link.correlationId = call.correlation;
      AppendRecord(&link, sizeof(link), nullptr, 0);
    }
  }
  CUpti_ActivityAPI record{};
  record.kind = runtime ? CUPTI_ACTIVITY_KIND_RUNTIME : CUPTI_ACTIVITY_KIND_DRIVER;
  record.cbid = call.id;
  record.processId = getpid();
  record.threadId = pthread_self();  // CUPTI's default kind of thread id
  record.correlationId = call.correlation;
  record.returnValue = call.result;
  auto span = std::make_shared<Span>();
  span->start = call.start;
  span->end = Now();
  AppendTimedRecord(record, std::move(span));
}

void RecordOperation(Operation& operation, const Stream& stream) {
  if (operation.kind == Operation::Kind::kKernel) RecordKernel(operation, stream);
  if (operation.kind == Operation::Kind::kCopy) RecordCopy(operation, stream);
  if (operation.kind != Operation::Kind::kMemset) return;
  MemsetRecord record{};
  record.bytes = operation.bytes;
  record.memoryKind = CUPTI_ACTIVITY_MEMORY_KIND_DEVICE;
  AppendWork(record, CUPTI_ACTIVITY_KIND_MEMSET, operation, stream);
}

void StopRecording() {
  for (auto* flags : {&runtime_calls, &driver_calls}) std::ranges::fill(*flags, false);
  std::ranges::fill(enabled_kinds, false);
  launches_are_slowed = false;
}

bool HasWorkForCalls() {
  const auto any = [](const auto& flags) { return std::ranges::any_of(flags, std::identity()); };
  return any(enabled_kinds) || any(runtime_calls) || any(driver_calls) ||
         (launches_are_slowed && GetSettings().cupti_launch_cost > 0);
}

extern "C" {

CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) {
  if (GetSettings().cupti == CuptiState::kWaits) CrashIfTornDownWhileWaiting();
  if (GetSettings().cupti == CuptiState::kKeeps) KeepBuffer();
  const CUptiResult attached = Attach();
  return attached == CUPTI_SUCCESS ? SetKind(kind, true) : attached;
}

// This call can deadlock before CUPTI 13.0 Update 1, by that release's notes. Nobody knows the odds, so it is
// logged.
CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind) {
  if (kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL)
    LogCall("cupti", HasAllFinished() ? "disable" : "disable while busy", 0, Now());
  if (GetSettings().cupti == CuptiState::kWaits) AwaitRecordedWork();
  const CUptiResult result = SetKind(kind, false);
  StepAsideIfIdle();
  return result;
}

CUptiResult cuptiActivityEnableRuntimeApi(CUpti_CallbackId id, uint8_t on) {
  return SetCall(runtime_calls, id, on);
}
CUptiResult cuptiActivityEnableDriverApi(CUpti_CallbackId id, uint8_t on) {
  return SetCall(driver_calls, id, on);
}

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc request,
                                           CUpti_BuffersCallbackCompleteFunc complete) {
  if (!request || !complete) return CUPTI_ERROR_INVALID_PARAMETER;
  SetBufferCallbacks(request, complete);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityRegisterTimestampCallback(CUpti_TimestampCallbackFunc clock) {
  if (launches_are_slowed && Version() < 130001) records_to_spoil = 2;
  SetClock(clock);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiGetTimestamp(uint64_t* time) {
  *time = Timestamp();
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityFlushAll(uint32_t flags) {
  if (InForkedChild()) return CUPTI_ERROR_NOT_INITIALIZED;
  LogCall("cupti", "flush", 0, Now());
  return FlushBuffers(flags & CUPTI_ACTIVITY_FLAG_FLUSH_FORCED ? Flush::kForced : Flush::kFinishedBuffers);
}

CUptiResult cuptiActivityGetNextRecord(uint8_t* buffer, size_t valid_size, CUpti_Activity** record) {
  uint8_t* next = *record ? reinterpret_cast<uint8_t*>(*record) + Padded(SizeOf((*record)->kind)) : buffer;
  if (next >= buffer + valid_size) return CUPTI_ERROR_MAX_LIMIT_REACHED;
  // The real libraries of 12.4 and 13.0 stop so, on a made-up buffer.
  if (reinterpret_cast<CUpti_Activity*>(next)->kind == CUPTI_ACTIVITY_KIND_INVALID)
    return CUPTI_ERROR_INVALID_KIND;
  *record = reinterpret_cast<CUpti_Activity*>(next);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext, uint32_t, size_t* count) {
  *count = TakeDroppedCount();
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityPushExternalCorrelationId(CUpti_ExternalCorrelationKind kind, uint64_t id) {
  external_ids[kind].push_back(id);
  has_external_ids = true;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityPopExternalCorrelationId(CUpti_ExternalCorrelationKind kind, uint64_t* id) {
  const auto stack = external_ids.find(kind);
  if (stack == external_ids.end()) return CUPTI_ERROR_QUEUE_EMPTY;
  if (id) *id = stack->second.back();
  stack->second.pop_back();
  if (stack->second.empty()) external_ids.erase(stack);
  has_external_ids = !external_ids.empty();
  return CUPTI_SUCCESS;
}

}  // extern "C"
}  // namespace fake_gpu
