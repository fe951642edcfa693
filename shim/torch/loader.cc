#include "shim/torch/loader.h"

#include <atomic>
#include <optional>

#include "shim/python/api.h"
#include "shim/python/own_stack.h"
#include "shim/torch/epoch_length.h"

namespace stallwatch::shim {
namespace {

constexpr uint64_t kInterval = 250 * kMillisecond;

// Set once a loader's length was not known. Only then is the end of an epoch worth looking for.
constinit std::atomic<bool> awaits_end_of_epoch{false};

PyObject* FindIterator() {
  PythonFrame frames[4];
  for (const PythonFrame& frame : WalkOwnStack(frames)) {
    if (FunctionIs(frame, "__next__")) return reinterpret_cast<PyObject*>(FirstArgument(frame));
  }
  return nullptr;
}

LoaderRecord Describe(const Object& iterator) {
  const int64_t batches = BatchesInEpoch(iterator);
  if (batches == 0) awaits_end_of_epoch.store(true, std::memory_order_relaxed);
  return {.batches = static_cast<uint64_t>(batches),
          .workers = static_cast<uint32_t>(iterator.Attribute("_num_workers").Integer()),
          .persistent_workers = iterator.Attribute("_persistent_workers").IsTrue()};
}

STALLWATCH_COLD void RecordLoader() {
  PyObject* const iterator = FindIterator();
  if (iterator == nullptr) return;
  const int gil = py.PyGILState_Ensure();
  std::optional<LoaderRecord> loader;
  // A failed lookup would clear an exception that is on its way to the job.
  if (py.PyErr_Occurred() == nullptr) loader = Describe(Object::Borrow(iterator));
  py.PyGILState_Release(gil);
  if (const Recording recording; recording && loader) {
    loader->stack = CaptureStack(recording);
    recording.Write().Loader(*loader);
  }
}

// The `with` that ends the scope is handling whatever `__next__` raises. A job that begins its next epoch in
// `except StopIteration:` is handling one too, but that was caught outside the loader.
bool IsEndingEpoch() {
  PyObject* parts[3] = {};
  py.PyErr_GetExcInfo(&parts[0], &parts[1], &parts[2]);
  const bool is_end =
      parts[0] == *py.PyExc_StopIteration && Object::Borrow(parts[2])
                                                 .Code()
                                                 .Attribute("co_filename")
                                                 .Text()
                                                 .ends_with("/torch/utils/data/dataloader.py");
  for (PyObject* part : parts) py.Py_DecRef(part);
  return is_end;
}

// Taking the GIL for every batch would change how the job's threads take turns, so this looks only if the
// thread has it.
STALLWATCH_COLD bool LookForEndOfEpoch() {
  if (!HasGil() || py.PyErr_Occurred() != nullptr || !IsEndingEpoch()) return false;
  NoteEndOfEpoch(Object::Borrow(FindIterator()));
  return true;
}

}  // namespace

void DescribeLoaderNowAndThen(uint64_t now_ns) {
  static constinit std::atomic<uint64_t> next_ns{0};
  const bool is_due = now_ns >= next_ns.load(std::memory_order_relaxed);
  if (!is_due && !awaits_end_of_epoch.load(std::memory_order_relaxed)) return;
  // An epoch's end gives no batch, so its record would be taken for that of whichever loader comes next.
  if (LookForEndOfEpoch()) {
    next_ns = 0;  // the next batch tells the collector
    return;
  }
  if (!is_due) return;
  next_ns = now_ns + kInterval;
  RecordLoader();
}

}  // namespace stallwatch::shim
