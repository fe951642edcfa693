// The things that a GPU is given, and the queues that hold them.
#pragma once

#include <cuda_runtime_api.h>

#include <atomic>
#include <deque>
#include <functional>
#include <map>
#include <memory>

#include "core/clock.h"
#include "core/kernel.h"

namespace fake_gpu {

// The host pays for every byte that really moves, and a GPU's own copies cost a real host nothing.
// So asynchronous work on more than this takes its time but leaves memory alone.
inline constexpr size_t kDataLimit = 256 << 10;

// When an operation runs. The times are set as soon as they are known, often ahead of the clock.
struct Span {
  std::atomic<Nanos> start = kUnknown;
  std::atomic<Nanos> end = kUnknown;
};

// For work whose end depends on something outside its stream. It is asked until it gives a time. A
// `hung` kernel still takes part, but may end only if it is cancelled.
using Completion = std::function<Nanos(Nanos start, bool hung)>;

enum class Direction { kHostToHost, kHostToDevice, kDeviceToHost, kDeviceToDevice, kPeerToPeer };

struct Operation {
  enum class Kind { kOrdering, kKernel, kCopy, kMemset };
  // How the work came in. A wrapper of cudart sees only the first.
  enum class Via { kRuntime, kDriver, kLibrary, kGraph };

  Kind kind = Kind::kOrdering;
  Via via = Via::kRuntime;
  const Kernel::Details* kernel = nullptr;
  dim3 grid;
  dim3 block;
  Direction direction = Direction::kDeviceToDevice;
  bool pageable = false;
  size_t bytes = 0;
  Nanos duration = 0;
  std::function<void()> effect;      // on memory; runs in stream order
  std::function<Completion()> join;  // called for each execution, so again for each replay of a graph
  std::shared_ptr<Span> after;       // must end before this starts
  std::shared_ptr<Span> span;        // null unless someone watches
  uint32_t graph = 0;

  // Filled in when it is queued.
  uint32_t correlation = 0;
  int thread = 0;
  bool hung = false;
  cudaError_t fault = cudaSuccess;
  Completion completion;
  Nanos queued = 0;
  Nanos start = kUnknown;
  Nanos end = kUnknown;
};

struct Capture;
struct Stream;

// How many captured operations of each stream come before some point.
using CaptureFront = std::map<const Stream*, size_t>;

struct Stream {
  int device = 0;
  uint32_t id = 0;
  bool blocking = false;  // keeps order with the legacy stream
  bool legacy = false;
  int priority = 0;

  std::deque<Operation> operations;  // not yet finished
  size_t scheduled = 0;              // how many of them have their times
  Nanos free_at = 0;                 // the end of the last of those

  std::atomic<bool> ends_in_count = false;  // its last work is a kernel that `counts`

  std::shared_ptr<Capture> capture;
  CaptureFront front;
};

struct Event {
  unsigned flags = 0;
  std::shared_ptr<Span> span;
  std::weak_ptr<Capture> capture;
  CaptureFront front;
};

}  // namespace fake_gpu
