#include "shim/torch/loader.h"

#include <algorithm>
#include <iterator>

#include "shim/python/api.h"
#include "shim/python/own_stack.h"

namespace stallwatch::shim {
namespace {

constexpr uint64_t kInterval = 250 * kMillisecond;

struct KnownLength {
  const PyObject* sampler;
  int64_t length;
};

// The GIL guards these.
constinit KnownLength known_lengths[4] = {};
constinit size_t lengths_taken = 0;
constinit PyObject* held_exception[3] = {};

int RaiseHeldException(void*) {
  py.PyErr_Restore(std::exchange(held_exception[0], nullptr), held_exception[1], held_exception[2]);
  return -1;
}

// Python runs signal handlers between any two instructions, ours too. What one of them raised, such as
// KeyboardInterrupt, belongs to the job.
void HandBackException() {
  for (PyObject** no_length : {py.PyExc_TypeError, py.PyExc_NotImplementedError, py.PyExc_AttributeError}) {
    if (py.PyErr_ExceptionMatches(*no_length) != 0) return py.PyErr_Clear();
  }
  if (held_exception[0] != nullptr) return py.PyErr_Clear();
  py.PyErr_Fetch(&held_exception[0], &held_exception[1], &held_exception[2]);
  py.Py_AddPendingCall(RaiseHeldException, nullptr);
}

// These samplers' `__len__` does no more than their `__iter__` has done. A user's own might draw random
// numbers.
bool HasHarmlessLength(const Object& sampler) {
  const Object module = Object::Borrow(sampler.get()->type).Attribute("__module__");
  const auto made_it = [&](std::string_view package) { return module.Text().starts_with(package); };
  constexpr std::string_view kPackages[] = {"torch.", "accelerate.", "transformers.", "builtins"};
  if (std::none_of(std::begin(kPackages), std::end(kPackages), made_it)) return false;
  for (const char* name : {"batch_sampler", "sampler"}) {
    if (const Object inner = sampler.Attribute(name); inner && inner.get() != sampler.get()) {
      return HasHarmlessLength(inner);
    }
  }
  return true;
}

int64_t CountBatches(const Object& iterator) {
  constexpr int64_t kIterableDataset = 1;
  if (iterator.Attribute("_dataset_kind").Integer() == kIterableDataset) {
    // Set if the job itself asked for the length.
    const int64_t items = iterator.Attribute("_IterableDataset_len_called").Integer();
    const int64_t batch_size =
        std::max<int64_t>(iterator.Attribute("_index_sampler").Attribute("batch_size").Integer(), 1);
    return (items + batch_size - 1) / batch_size;
  }
  const Object sampler = iterator.Attribute("_index_sampler");
  if (!sampler) return 0;
  for (const KnownLength& known : known_lengths) {
    if (known.sampler == sampler.get()) return known.length;
  }
  const int64_t length = HasHarmlessLength(sampler) ? py.PyObject_Size(sampler.get()) : 0;
  if (length < 0) HandBackException();
  known_lengths[lengths_taken++ % std::size(known_lengths)] = {sampler.get(), std::max<int64_t>(length, 0)};
  return std::max<int64_t>(length, 0);
}

PyObject* FindIterator() {
  PythonFrame frames[4];
  for (const PythonFrame& frame : WalkOwnStack(frames)) {
    if (FunctionIs(frame, "__next__")) return reinterpret_cast<PyObject*>(FirstArgument(frame));
  }
  return nullptr;
}

LoaderRecord Describe(const Object& iterator) {
  return {.batches = static_cast<uint64_t>(CountBatches(iterator)),
          .workers = static_cast<uint32_t>(iterator.Attribute("_num_workers").Integer()),
          .persistent_workers = iterator.Attribute("_persistent_workers").IsTrue()};
}

STALLWATCH_COLD void RecordLoader() {
  PyObject* const iterator = FindIterator();
  if (iterator == nullptr) return;
  const int gil = py.PyGILState_Ensure();
  LoaderRecord loader = Describe(Object::Borrow(iterator));
  py.PyGILState_Release(gil);
  if (const Recording recording; recording) {
    loader.stack = CaptureStack(recording);
    recording.Write().Loader(loader);
  }
}

}  // namespace

void DescribeLoaderNowAndThen(uint64_t now_ns) {
  static STALLWATCH_THREAD_LOCAL uint64_t next_ns = 0;
  if (now_ns < next_ns) return;
  next_ns = now_ns + kInterval;
  RecordLoader();
}

}  // namespace stallwatch::shim
