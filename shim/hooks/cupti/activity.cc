#include "shim/hooks/cupti/activity.h"

#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <functional>
#include <mutex>
#include <utility>

#include "shim/events/gpu_records.h"
#include "shim/hooks/cupti/api.h"
#include "shim/hooks/cupti/launch_times.h"

namespace stallwatch::shim {
namespace {

// Later versions of each record only add to its end.
using KernelRecord = CUpti_ActivityKernel9;
static_assert(offsetof(KernelRecord, start) == 16 && offsetof(KernelRecord, correlationId) == 92 &&
              offsetof(KernelRecord, name) == 104);

// The wrappers' ids are all below this.
constexpr uint32_t kFirstKernelId = 1U << 31;
constexpr uint64_t kLongestWaitForRoom = 2 * kSecond;
// A launch whose record has not come, though work has that was launched this much later, is taken to have
// lost it.
constexpr uint64_t kLongestWaitForRecord = 5 * kSecond;

struct Buffer {
  Buffer* next;
  uint64_t lent_ns;
  uint64_t returned_ns;
  size_t used;
  // A buffer holds about 300 kernels. It is small because a busy GPU always has unfinished work, so that only
  // full buffers come back.
  alignas(8) uint8_t bytes[64 << 10];
};

// CUPTI takes its own locks around the callbacks, so this mutex is never held across a call to CUPTI.
struct Buffers {
  std::mutex mutex;
  Buffer* lent = nullptr;      // newest first
  Buffer* returned = nullptr;  // likewise
  uint64_t flushed_ns = 0;
  bool has_dropped_records = false;
  uint64_t clock_offset_ns = 0;  // CUPTI's clock less ours
};

constinit Buffers buffers;
static_assert(std::is_trivially_destructible_v<Buffers>);

// Buffers come from the heap and not from a fixed pool, because declining to give one crashes CUPTI before
// 12.9.
void Lend(uint8_t** bytes, size_t* size, size_t* max_records) {
  auto* const buffer = static_cast<Buffer*>(std::malloc(sizeof(Buffer)));
  *bytes = buffer != nullptr ? buffer->bytes : nullptr;
  *size = buffer != nullptr ? sizeof(buffer->bytes) : 0;
  *max_records = 0;
  if (buffer == nullptr) return;
  const std::lock_guard lock(buffers.mutex);
  buffer->lent_ns = NowNs();
  buffer->next = std::exchange(buffers.lent, buffer);
}

void TakeBack(CUcontext, uint32_t, uint8_t* bytes, size_t, size_t used) {
  const std::lock_guard lock(buffers.mutex);
  for (Buffer** link = &buffers.lent; *link != nullptr; link = &(*link)->next) {
    Buffer* const buffer = *link;
    if (buffer->bytes != bytes) continue;
    *link = buffer->next;
    buffer->returned_ns = NowNs();
    buffer->used = std::min(used, sizeof(buffer->bytes));
    buffer->next = std::exchange(buffers.returned, buffer);
    return;
  }
}

// Takes the quickest of a few readings, since losing the processor between the two clocks would shift every
// record.
uint64_t MeasureClockOffset() {
  uint64_t offset_ns = 0;
  uint64_t shortest_ns = UINT64_MAX;
  for (int attempt = 0; attempt < 4; ++attempt) {
    const uint64_t before_ns = NowNs();
    uint64_t theirs_ns = 0;
    cupti.cuptiGetTimestamp(&theirs_ns);
    const uint64_t taken_ns = NowNs() - before_ns;
    if (taken_ns >= shortest_ns) continue;
    shortest_ns = taken_ns;
    offset_ns = theirs_ns - (before_ns + taken_ns / 2);
  }
  return offset_ns;
}

// Only the shim's own thread uses these. All launches before the first time are accounted for, and the second
// is that of the latest launch whose record has come.
constinit uint64_t settled_ns = 0;
constinit uint64_t newest_arrival_ns = 0;

class WorkWriter {
 public:
  WorkWriter(const Recording& recording, uint64_t clock_offset_ns)
      : recording_(recording), clock_offset_ns_(clock_offset_ns) {}

  void AddBuffer(Buffer& buffer) {
    CUpti_Activity* record = nullptr;
    CUptiResult result = CUPTI_SUCCESS;
    while ((result = cupti.cuptiActivityGetNextRecord(buffer.bytes, buffer.used, &record)) == CUPTI_SUCCESS) {
      using enum wire::GpuWorkKind;
      if (record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) Add<KernelRecord>(kKernel, record, buffer);
      if (record->kind == CUPTI_ACTIVITY_KIND_MEMCPY) Add<CUpti_ActivityMemcpy5>(kCopy, record, buffer);
      if (record->kind == CUPTI_ACTIVITY_KIND_MEMCPY2) Add<CUpti_ActivityMemcpyPtoP4>(kCopy, record, buffer);
      if (record->kind == CUPTI_ACTIVITY_KIND_MEMSET) Add<CUpti_ActivityMemset4>(kMemset, record, buffer);
      if (count_ == std::size(items_)) Write(buffer);
    }
    Write(buffer);
    // CUPTI stops at a record that is not valid, and the rest of the buffer cannot be read.
    if (result != CUPTI_ERROR_MAX_LIMIT_REACHED) LoseAllOf(buffer);
  }

  // Notes that some work is missing which was launched between the two times.
  void Lose(uint64_t from_ns, uint64_t until_ns) {
    lost_from_ns_ = std::min(lost_from_ns_, from_ns);
    lost_until_ns_ = std::max(lost_until_ns_, until_ns);
  }

  // Returns false if the collector could not be told.
  bool WriteLosses() {
    return lost_until_ns_ == 0 ||
           WriteGpuTiming(recording_.Write(), wire::GpuTimingState::kLost, lost_until_ns_, lost_from_ns_);
  }

 private:
  template <typename Record>
  void Add(wire::GpuWorkKind kind, const CUpti_Activity* activity, const Buffer& buffer) {
    const auto& record = *reinterpret_cast<const Record*>(activity);
    const LaunchTime launch = TakeLaunchTime(record.correlationId);
    newest_arrival_ns = std::max(newest_arrival_ns, launch.ns);
    if (record.start == 0 || record.end < record.start)
      return launch.ns != 0 ? Lose(launch.ns, launch.ns + 1) : LoseAllOf(buffer);
    GpuWorkItem& item = items_[count_++] = {.kind = kind,
                                            .launch_ns = launch.ns,
                                            .start_ns = record.start - clock_offset_ns_,
                                            .duration_ns = record.end - record.start,
                                            .device = record.deviceId,
                                            .stream = record.streamId,
                                            .follows_sync = launch.follows_sync,
                                            .origin = launch.origin};
    if constexpr (std::is_same_v<Record, KernelRecord>) item.kernel = DefineName(record.name);
    if constexpr (std::is_same_v<Record, CUpti_ActivityMemcpy5>) {
      if (record.copyKind == CUPTI_ACTIVITY_MEMCPY_KIND_HTOD ||
          record.copyKind == CUPTI_ACTIVITY_MEMCPY_KIND_DTOH)
        item.kind = wire::GpuWorkKind::kHostCopy;
    }
  }

  // A kernel's id is a hash of its name, since the name's address may mean another kernel once a module has
  // been unloaded.
  uint32_t DefineName(const char* name) {
    static constinit uint32_t defined[4096] = {};
    if (name == nullptr) return 0;
    const auto id = static_cast<uint32_t>(std::hash<std::string_view>()(name) | kFirstKernelId);
    uint32_t& known = defined[id % std::size(defined)];
    if (known != id && WriteKernelName(recording_.Write(), id, name, "")) known = id;
    return id;
  }

  void Write(const Buffer& buffer) {
    if (count_ == 0) return;
    const Ring& ring = this_thread.shared->ring;
    const auto has_room = [&] { return ring.written.load() - ring.read.load() < Ring::kBytes / 2; };
    const uint64_t deadline_ns = NowNs() + kLongestWaitForRoom;
    while (!has_room() && lost_until_ns_ == 0 && NowNs() < deadline_ns) usleep(2000);
    if (!WriteGpuWork(recording_.Write(), {items_, count_})) LoseAllOf(buffer);
    count_ = 0;
  }

  void LoseAllOf(const Buffer& buffer) { Lose(buffer.lent_ns, buffer.returned_ns); }

  const Recording& recording_;
  uint64_t clock_offset_ns_;
  uint64_t lost_from_ns_ = UINT64_MAX;
  uint64_t lost_until_ns_ = 0;
  GpuWorkItem items_[256];
  size_t count_ = 0;
};

}  // namespace

int RegisterBuffers() { return cupti.cuptiActivityRegisterCallbacks(Lend, TakeBack); }

void FlushActivity(bool forced) {
  // The offset is measured here and not when the records are read, since by then another client may have
  // changed CUPTI's clock.
  const uint64_t clock_offset_ns = MeasureClockOffset();
  const uint64_t begin_ns = NowNs();
  cupti.cuptiActivityFlushAll(forced ? CUPTI_ACTIVITY_FLAG_FLUSH_FORCED : 0);
  size_t dropped = 0;
  cupti.cuptiActivityGetNumDroppedRecords(nullptr, 0, &dropped);
  const std::lock_guard lock(buffers.mutex);
  buffers.has_dropped_records |= dropped > 0;
  buffers.flushed_ns = begin_ns;
  buffers.clock_offset_ns = clock_offset_ns;
}

bool HasLentBuffers() {
  const std::lock_guard lock(buffers.mutex);
  return buffers.lent != nullptr;
}

uint64_t DeliverActivity(const Recording& recording) {
  std::unique_lock lock(buffers.mutex);
  const uint64_t flushed_ns = buffers.flushed_ns;
  if (flushed_ns == 0) return 0;
  // A record enters its buffer during its launch, so a buffer that is still out holds nothing of a launch
  // that had returned before it was lent.
  uint64_t until_ns = flushed_ns;
  for (const Buffer* buffer = buffers.lent; buffer != nullptr; buffer = buffer->next)
    until_ns = std::min(until_ns, buffer->lent_ns);
  Buffer* returned = std::exchange(buffers.returned, nullptr);
  WorkWriter writer(recording, buffers.clock_offset_ns);
  if (std::exchange(buffers.has_dropped_records, false)) writer.Lose(settled_ns, NowNs());
  lock.unlock();

  while (returned != nullptr) {
    writer.AddBuffer(*returned);
    std::free(std::exchange(returned, returned->next));
  }
  // CUPTI may keep a buffer for good, so the launches are also ticked off one by one as their records come.
  const std::optional<LaunchCall> awaited = FirstAwaitedLaunch(std::max(until_ns, settled_ns), flushed_ns);
  until_ns = awaited ? awaited->begin_ns : flushed_ns;
  if (awaited && awaited->end_ns < newest_arrival_ns &&
      newest_arrival_ns - awaited->end_ns > kLongestWaitForRecord) {
    until_ns = awaited->end_ns + 1;
    writer.Lose(awaited->begin_ns, until_ns);
  }
  // A step must not be summed without its lost work, so a loss that cannot be told now is told again, more
  // widely.
  static constinit bool has_untold_loss = false;
  if (has_untold_loss) writer.Lose(settled_ns, NowNs());
  has_untold_loss = !writer.WriteLosses();
  if (!has_untold_loss) settled_ns = std::max(settled_ns, until_ns);
  return settled_ns;
}

}  // namespace stallwatch::shim
