// The types that all of the stand-in shares: the operations that a GPU is given, the streams that queue them,
// and events. The scheduler's lock guards streams and events. A Span is atomic, so that a thread can wait on
// it without that lock.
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

// The host pays for every byte that really moves here, while a GPU's own copies cost a real host nothing.
// Asynchronous work on more bytes than this therefore takes its time but leaves memory alone.
inline constexpr size_t kDataLimit = 256 << 10;

// A Span says when an operation runs. The times are set as soon as they are known, often ahead of the clock.
struct Span {
  std::atomic<Nanos> start = kUnknown;
  std::atomic<Nanos> end = kUnknown;
};

// A Completion gives the end of work that depends on something outside its stream, such as other ranks. It is
// called until it returns a time other than kUnknown. A `hung` kernel still takes part, but may end only if
// it is cancelled.
using Completion = std::function<Nanos(Nanos start, bool hung)>;

enum class Direction { kHostToHost, kHostToDevice, kDeviceToHost, kDeviceToDevice, kPeerToPeer };

struct Operation {
  enum class Kind { kOrdering, kKernel, kCopy, kMemset };
  // Via says how the work came in. A wrapper of cudart sees only kRuntime.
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

  // These are filled in when the operation is queued.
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

// A CaptureFront counts, for each stream, the captured operations that come before some point.
using CaptureFront = std::map<const Stream*, size_t>;

struct Stream {
  int device = 0;
  uint32_t id = 0;
  bool blocking = false;  // keeps order with the legacy stream
  bool legacy = false;
  int priority = 0;

  std::deque<Operation> operations;  // not yet finished
  size_t entries = 0;  // how many of them are no nodes of a graph, whose replay is one entry of a real queue
  size_t scheduled = 0;  // how many of them have their times
  Nanos free_at = 0;     // the end of the last of those

  std::atomic<bool> ends_in_count = false;  // its last work is a kernel that `counts`

  std::shared_ptr<Capture> capture;
  CaptureFront front;
};

struct Event {
  unsigned flags = 0;
  int device = 0;  // known only for the driver's events
  std::shared_ptr<Span> span;
  std::weak_ptr<Capture> capture;
  CaptureFront front;
};

}  // namespace fake_gpu
