#include "shim/hooks/nvtx/injection.h"

#include <dlfcn.h>

#include <cerrno>
#include <climits>
#include <cstdlib>
#include <cstring>

#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>

#include "shim/core/checked_memory.h"
#include "shim/core/thread.h"
#include "shim/events/gpu_records.h"
#include "shim/events/gpu_state.h"
#include "shim/hooks/nvtx/phase_ranges.h"
#include "shim/python/secrets.h"

namespace stallwatch::shim {
namespace {

constexpr const char* kToolVariable = "NVTX_INJECTION64_PATH";
// `emit_nvtx` makes a range for every operator, which would crowd out all other detail.
constexpr uint32_t kMaxRangesInSecond = 2000;

// Without a tool, NVTX follows none of the pointers that it is given, so a job may get away with a bad one.
class ArgumentReader {
 public:
  ArgumentReader() = default;
  ArgumentReader(const ArgumentReader&) = delete;
  ArgumentReader& operator=(const ArgumentReader&) = delete;
  ~ArgumentReader() { errno = saved_errno_; }

  template <typename Value>
  bool Read(const Value* address, Value& value) {
    return memory_.Read(reinterpret_cast<uintptr_t>(address), &value, sizeof(value));
  }

 private:
  int saved_errno_ = errno;
  CheckedMemory memory_;
};

struct OpenRange {
  void Open(const char* text) {
    ArgumentReader reader;
    size_t size = 0;
    while (size < sizeof(name) - 1 && reader.Read(text + size, name[size]) && name[size] != '\0') ++size;
    name[size] = '\0';
    begin_ns = NowNs();
  }

  uint64_t begin_ns;
  char name[120];
};

// A range that is started and ended, perhaps by different threads. When the table is full, an old range gives
// way to a new one.
struct StartedRange {
  std::atomic<uint64_t> id;  // Its release publishes `range`.
  OpenRange range;
};

constexpr size_t kDeepest = 32;
constinit OpenRange pushed[SharedProcess::kMaxThreads][kDeepest] = {};
STALLWATCH_THREAD_LOCAL size_t depth = 0;
constinit StartedRange started[256] = {};
constinit std::atomic<uint64_t> last_id{0};

bool IsWithinRate(const Recording& recording, uint64_t now_ns) {
  static constinit std::atomic<uint64_t> second{0};
  static constinit std::atomic<uint32_t> ranges{0};
  static constinit std::atomic<bool> told{false};
  const uint64_t last_second = second.exchange(now_ns / kSecond, std::memory_order_relaxed);
  if (last_second != now_ns / kSecond) ranges = 0;
  const uint32_t earlier_ranges = ranges.fetch_add(1, std::memory_order_relaxed);
  if (earlier_ranges < kMaxRangesInSecond) return true;
  const bool was_told = told.exchange(true);
  if (!was_told) recording.Write().BlindSpot("the job makes so many NVTX ranges that only some are kept");
  return false;
}

void Close(const OpenRange& range) {
  const Recording recording;
  const uint64_t now_ns = NowNs();
  if (!recording || range.name[0] == '\0' || !IsWithinRate(recording, now_ns)) return;
  char room[sizeof(range.name)];
  WriteRange(recording.Write(now_ns), WithoutRememberedSecrets(range.name, room), now_ns - range.begin_ns,
             this_thread.shared->tid.load());
}

const char* NameIn(const nvtxEventAttributes_t* address) {
  nvtxEventAttributes_t attributes;
  // The caller states how much of the structure it has filled in, and the message is its last field.
  if (!ArgumentReader().Read(address, attributes) || attributes.size < sizeof(attributes)) return nullptr;
  return attributes.messageType == NVTX_MESSAGE_TYPE_ASCII ? attributes.message.ascii : nullptr;
}

// Push and pop return what they do without a tool, since Python passes that on to the job.
int Push(const char* name) {
  if (depth < kDeepest && ClaimSlot()) pushed[this_thread.index][depth].Open(name);
  ++depth;
  return NVTX_NO_PUSH_POP_TRACKING;
}

int PushWithAttributes(const nvtxEventAttributes_t* attributes) { return Push(NameIn(attributes)); }
int PushWide(const wchar_t*) { return Push(nullptr); }

int Pop() {
  if (depth == 0) return NVTX_NO_PUSH_POP_TRACKING;
  --depth;
  if (depth < kDeepest && this_thread.shared != nullptr) {
    OpenRange& range = pushed[this_thread.index][depth];
    Close(range);
    range.name[0] = '\0';
  }
  return NVTX_NO_PUSH_POP_TRACKING;
}

nvtxRangeId_t Start(const char* name) {
  const uint64_t id = ++last_id;
  StartedRange& entry = started[id % std::size(started)];
  entry.id = 0;
  entry.range.Open(name);
  entry.id.store(id, std::memory_order_release);
  return id;
}

nvtxRangeId_t StartWithAttributes(const nvtxEventAttributes_t* attributes) {
  return Start(NameIn(attributes));
}

void End(nvtxRangeId_t id) {
  StartedRange& entry = started[id % std::size(started)];
  if (id != 0 && entry.id.compare_exchange_strong(id, 0, std::memory_order_acquire)) Close(entry.range);
}

bool IsSameFile(const char* first, const char* second) {
  char resolved[PATH_MAX];
  return realpath(first, resolved) != nullptr && std::strcmp(resolved, second) == 0;
}

}  // namespace

void WatchNvtx() {
  Dl_info self;
  char path[PATH_MAX];
  if (dladdr(reinterpret_cast<void*>(&Push), &self) == 0 || realpath(self.dli_fname, path) == nullptr) return;
  // A watched parent has set the variable to this library already.
  const char* tool = std::getenv(kToolVariable);
  if (tool != nullptr && tool[0] != '\0' && !IsSameFile(tool, path)) return ShowPhasesToNvtxTool();
  if (!IsUnderNsight()) setenv(kToolVariable, path, /*replace=*/1);
}

// NVTX calls this in the library that the variable names. Only the default domain is hooked, since other
// domains belong to libraries such as NCCL, whose calls should stay free.
extern "C" STALLWATCH_EXPORT int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_table) {
  if (get_table == nullptr) return 0;
  const auto* callbacks = static_cast<const NvtxExportTableCallbacks*>(get_table(NVTX_ETID_CALLBACKS));
  NvtxFunctionTable table = nullptr;
  unsigned size = 0;
  if (callbacks == nullptr || callbacks->struct_size < sizeof(*callbacks)) return 0;
  if (callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE, &table, &size) == 0 || table == nullptr)
    return 0;
  const auto install = [&](NvtxCallbackIdCore id, auto* function) {
    if (id < size && table[id] != nullptr) *table[id] = reinterpret_cast<NvtxFunctionPointer>(function);
  };
  install(NVTX_CBID_CORE_RangePushA, Push);
  install(NVTX_CBID_CORE_RangePushEx, PushWithAttributes);
  install(NVTX_CBID_CORE_RangePushW, PushWide);
  install(NVTX_CBID_CORE_RangePop, Pop);
  install(NVTX_CBID_CORE_RangeStartA, Start);
  install(NVTX_CBID_CORE_RangeStartEx, StartWithAttributes);
  install(NVTX_CBID_CORE_RangeEnd, End);
  return 1;
}

}  // namespace stallwatch::shim
