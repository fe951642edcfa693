#include "shim/hooks/torch/loader.h"

#include <atomic>
#include <optional>

#include "shim/hooks/torch/epoch_length.h"
#include "shim/python/api.h"
#include "shim/python/own_stack.h"

namespace stallwatch::shim {
namespace {

constexpr uint64_t kLoaderInterval = 250 * kMillisecond;

// This is set once a loader's length was not known. Only then is the end of an epoch worth looking for.
constinit std::atomic<bool> awaits_end_of_epoch{false};

constinit std::atomic<uint64_t> next_loader_ns{0};
// Where `__next__` was when it last gave a batch.
constinit std::atomic<uint64_t> usual_position{UINT64_MAX};
constexpr size_t kDepthOfNext = 4;

std::optional<PythonFrame> FindCallOfNext() {
  PythonFrame frames[kDepthOfNext];
  for (const PythonFrame& frame : WalkOwnStack(frames)) {
    if (FunctionIs(frame, "__next__")) return frame;
  }
  return std::nullopt;
}

LoaderRecord DescribeLoader(const Object& iterator) {
  const int64_t batches = BatchesInEpoch(iterator);
  if (batches == 0) awaits_end_of_epoch.store(true, std::memory_order_relaxed);
  return {.batches = static_cast<uint64_t>(batches),
          .workers = static_cast<uint32_t>(iterator.Attribute("_num_workers").Integer())};
}

// The `with` that ends the scope is handling whatever `__next__` raises. A job that begins its next epoch in
// `except StopIteration:` is handling one too, but that was caught outside the loader.
bool IsEndingEpoch() {
  PyObject* parts[3] = {};
  py.PyErr_GetExcInfo(&parts[0], &parts[1], &parts[2]);
  const Object file = Object::Borrow(parts[2]).Code().Attribute("co_filename");
  const bool is_end =
      parts[0] == *py.PyExc_StopIteration && file.Text().ends_with("/utils/data/dataloader.py");
  for (PyObject* part : parts) py.Py_DecRef(part);
  return is_end;
}

// Needs the GIL.
std::optional<LoaderRecord> LookAtIterator(const PythonFrame& call) {
  // A failed lookup would clear an exception that is on its way to the job.
  if (py.PyErr_Occurred() != nullptr) return std::nullopt;
  const Object iterator = Object::Borrow(reinterpret_cast<PyObject*>(FirstArgument(call)));
  if (IsEndingEpoch()) {
    NoteEndOfEpoch(iterator);
    // The next batch tells the collector. A record without a batch would be taken for the next loader's.
    next_loader_ns = 0;
    return std::nullopt;
  }
  usual_position = PositionOf(call.address);
  return DescribeLoader(iterator);
}

STALLWATCH_COLD void LookAtLoader(uint64_t now_ns, bool is_due) {
  const std::optional<PythonFrame> call = FindCallOfNext();
  if (is_due) next_loader_ns = now_ns + kLoaderInterval;
  if (!call) return;
  const int gil = py.PyGILState_Ensure();
  std::optional<LoaderRecord> loader = LookAtIterator(*call);
  py.PyGILState_Release(gil);
  if (const Recording recording; recording && loader && is_due) {
    loader->stack = CaptureStack(recording);
    recording.Write().Loader(*loader);
  }
}

}  // namespace

// Taking the GIL for every batch would change how the job's threads take turns. An exception leaves the
// `with` by another instruction than a batch does, and that can be seen without it.
STALLWATCH_HOT bool GivesNoBatch() {
  static constinit LastingFunction next("", "__next__");
  const uint64_t usual = usual_position.load(std::memory_order_relaxed);
  if (usual == UINT64_MAX) [[unlikely]] {
    return false;
  }
  const uint64_t frame = next.FindFrame(kDepthOfNext);
  return STALLWATCH_USUALLY(frame != 0) && PositionOf(frame) != usual;
}

STALLWATCH_HOT void DescribeLoaderNowAndThen(uint64_t now_ns, bool gives_no_batch) {
  const bool is_due = now_ns >= next_loader_ns.load(std::memory_order_relaxed);
  if (is_due || (gives_no_batch && awaits_end_of_epoch.load(std::memory_order_relaxed)))
    LookAtLoader(now_ns, is_due);
}

}  // namespace stallwatch::shim
