#include "shim/hooks/cuda/launches.h"

#include <cstdio>

#include "shim/events/boundaries.h"
#include "shim/events/gpu_records.h"
#include "shim/hooks/cuda/gpu_boundary.h"
#include "shim/hooks/cuda/graphs.h"
#include "shim/hooks/cuda/kernel_names.h"
#include "shim/hooks/cuda/wrapper.h"

namespace stallwatch::shim {
namespace {

// Maps a kernel's address to its row in the slot's LaunchTable. The index uses open addressing, and is at
// most half full.
struct RowIndex {
  static constexpr int kBits = 12;
  static_assert(1 << kBits >= 2 * LaunchTable::kRows);

  struct Entry {
    uintptr_t key;
    uint32_t row;  // This is 0 in an unused entry.
  };

  // Returns the key's entry, or the unused entry where the key belongs.
  Entry& Find(uintptr_t key) {
    constexpr uint64_t kOddMultiplier = 0x9E3779B97F4A7C15;
    size_t place = key * kOddMultiplier >> (64 - kBits);
    while (entries[place].key != key && entries[place].row != 0) place = (place + 1) % std::size(entries);
    return entries[place];
  }

  Entry entries[1 << kBits];
};

constinit RowIndex indexes[SharedProcess::kMaxThreads] = {};  // Only touched pages take memory.
constinit std::atomic<cudaStream_t> last_stream{nullptr};

// No kernel lies at so low an address, so a graph's number serves as its key.
constexpr uintptr_t kMaxGraphs = 0xFFFF;

uintptr_t KeyOf(const void* function) { return reinterpret_cast<uintptr_t>(function); }
uintptr_t KeyOf(Graph graph) { return graph.number < kMaxGraphs ? graph.number + 1 : 1; }

[[gnu::noinline]] void AddRow(RowIndex::Entry& entry, uintptr_t key) {
  std::atomic<uint32_t>& last_row = shared_process->cuda.launches[this_thread.index].last_row;
  const uint32_t row = last_row.load(std::memory_order_relaxed) + 1;
  const Recording recording;
  if (!recording || row >= LaunchTable::kRows) return;
  const uint32_t id = LaunchTable::KernelId(this_thread.index, row);
  if (key == 0 || key > kMaxGraphs) {
    DefineKernel(recording, id, reinterpret_cast<const void*>(key));
  } else {
    char name[32];
    std::snprintf(name, sizeof(name), key > 1 ? "CUDA graph %zu" : "CUDA graph", key - 1);
    WriteKernelName(recording.Write(), id, name, "");
  }
  entry = {key, row};
  last_row.store(row, std::memory_order_relaxed);
}

// The calling thread must have a slot.
[[gnu::always_inline]] inline uint32_t RowOf(uintptr_t key) {
  RowIndex::Entry& entry = indexes[this_thread.index].Find(key);
  if (entry.row == 0) [[unlikely]] {
    AddRow(entry, key);
  }
  return entry.row;
}

// Wraps a call that is about a kernel, but runs none.
struct Configure {
  template <typename Call>
  cudaError_t operator()(const char* name, Call call) const {
    const cudaError_t result = call();
    if (result != cudaSuccess && ClaimSlot()) {
      RecordFailure(Library::kCuda, name, result,
                    {.kernel = LaunchTable::KernelId(this_thread.index, RowOf(key))});
    }
    return result;
  }

  uintptr_t key;
};

struct Launch {
  template <typename Call>
  [[gnu::always_inline]] cudaError_t operator()(const char* name, Call call) const {
    if (!ClaimSlot() || IsCapturing()) [[unlikely]] {
      return Configure{key}(name, call);
    }
    constexpr auto kRelaxed = std::memory_order_relaxed;
    const uint32_t row = RowOf(key);
    const uint32_t kernel = LaunchTable::KernelId(this_thread.index, row);
    shared_process->cuda.last_launches.Add(kernel);
    last_stream.store(stream, kRelaxed);
    if (IsSteppingThread()) shared_process->gpu.store(current_device, kRelaxed);

    // A launch waits when the stream's queue is full. Reading the clock would cost more than all the rest.
    std::atomic<wire::WaitKind>& wait = this_thread.shared->wait;
    const wire::WaitKind outer_wait = wait.load(kRelaxed);
    if (outer_wait == wire::WaitKind::kNone) wait.store(wire::WaitKind::kLaunch, kRelaxed);
    const cudaError_t result = call();
    wait.store(outer_wait, kRelaxed);

    if (result != cudaSuccess) [[unlikely]] {
      RecordFailure(Library::kCuda, name, result, {.kernel = kernel});
      return result;
    }
    LaunchTable& table = shared_process->cuda.launches[this_thread.index];
    std::atomic<uint32_t>& count = table.counts[row][stepping_position.mark.load(kRelaxed)];
    count.store(count.load(kRelaxed) + 1, kRelaxed);
    Count(wire::kLaunches, 1);
    return result;
  }

  uintptr_t key;
  cudaStream_t stream;
};

struct Replay {
  template <typename Call>
  cudaError_t operator()(const char* name, Call call) const {
    const cudaError_t result = Launch{KeyOf(graph), stream}(name, call);
    if (result == cudaSuccess && graph.holds_step && !IsCapturing() && IsSteppingThread()) {
      MarkBoundary(wire::Event::kStepReplay);
    }
    return result;
  }

  Graph graph;
  cudaStream_t stream;
};

}  // namespace

bool HoldsLastLaunch(cudaStream_t stream) { return stream == last_stream.load(std::memory_order_relaxed); }

// clang-format off
STALLWATCH_STREAMED(_ptsz, cudaLaunchKernel, (const void* f, dim3 g, dim3 b, void** a, size_t m, cudaStream_t s),
    (f, g, b, a, m, s), Launch{KeyOf(f), s})
STALLWATCH_STREAMED(_ptsz, cudaLaunchCooperativeKernel,
    (const void* f, dim3 g, dim3 b, void** a, size_t m, cudaStream_t s), (f, g, b, a, m, s), Launch{KeyOf(f), s})
STALLWATCH_STREAMED(_ptsz, cudaLaunchKernelExC, (const cudaLaunchConfig_t* c, const void* f, void** a), (c, f, a),
    Launch{KeyOf(f), c != nullptr ? c->stream : nullptr})
// nvcc 13 turns <<<>>> into these two.
STALLWATCH_UNDECLARED(__cudaLaunchKernel, (void* k, dim3 g, dim3 b, void** a, size_t m, cudaStream_t s),
    (k, g, b, a, m, s), Launch{KeyOf(k), s})
STALLWATCH_UNDECLARED(__cudaLaunchKernel_ptsz, (void* k, dim3 g, dim3 b, void** a, size_t m, cudaStream_t s),
    (k, g, b, a, m, s), Launch{KeyOf(k), s})
STALLWATCH_STREAMED(_ptsz, cudaGraphLaunch, (cudaGraphExec_t g, cudaStream_t s), (g, s), Replay{FindGraph(g), s})

// In these calls, a kernel that needs much shared memory first shows that it has no code for the GPU.
STALLWATCH_CUDA(cudaFuncSetAttribute, (const void* f, cudaFuncAttribute a, int v), (f, a, v), Configure{KeyOf(f)})
STALLWATCH_CUDA(cudaFuncGetAttributes, (cudaFuncAttributes* a, const void* f), (a, f), Configure{KeyOf(f)})

STALLWATCH_CUDA(cudaSetDevice, (int d), (d), OnSuccess{[&] { current_device = d; }})
// clang-format on

}  // namespace stallwatch::shim
