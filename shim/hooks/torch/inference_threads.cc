#include "shim/hooks/torch/inference_threads.h"

#include <algorithm>

#include "shim/core/handlers.h"
#include "shim/events/training_threads.h"
#include "shim/hooks/torch/dispatch_keys.h"
#include "shim/hooks/torch/scopes.h"
#include "shim/hooks/torch/step_profile.h"
#include "shim/python/api.h"
#include "shim/python/own_stack.h"

namespace stallwatch::shim {
namespace {

// The stepping thread loses its claim once it has called no module for this long.
constexpr uint64_t kPatienceNs = kSecond / 2;
// The search for weights ends after this many modules, since a module may contain itself.
constexpr int kMaxModulesSearched = 256;

// The GIL guards these.
struct Claim {
  int32_t tid = 0;                  // of the last stepping thread to call a model
  const PyObject* token = nullptr;  // of the last thread to take over
  uint64_t seen_calls = 0;
  uint64_t seen_ns = 0;  // when another thread first saw that count
};
constinit Claim claim;

// The type is kept too, since a new module may get the address of one that has gone.
struct KnownModule {
  const PyObject* module = nullptr;
  const PyObject* type = nullptr;
  bool is_model = false;
};
constinit KnownModule known_modules[1021] = {};

// A batch may pass through several models, and only this one's calls are counted.
STALLWATCH_THREAD_LOCAL uint64_t counted_model = 0;

bool HasWeights(const Object& module, int& searched) {
  ++searched;
  // Scripted and quantised modules keep their weights out of sight.
  if (searched > kMaxModulesSearched || module.Attribute("_c") || module.Attribute("_packed_params"))
    return true;
  PyObject* value = nullptr;
  const Object weights = module.Attribute("_parameters");
  for (int64_t position = 0; weights && py.PyDict_Next(weights.get(), &position, nullptr, &value) != 0;) {
    if (value != py._Py_NoneStruct) return true;
  }
  const Object parts = module.Attribute("_modules");
  for (int64_t position = 0; parts && py.PyDict_Next(parts.get(), &position, nullptr, &value) != 0;) {
    if (HasWeights(Object::Borrow(value), searched)) return true;
  }
  return false;
}

bool IsOutermostCall() {
  const Recording recording;
  const auto is_call = [](const PythonFrame& frame) { return FunctionIs(frame, "_call_impl"); };
  return recording && std::ranges::count_if(WalkOwnStack(recording.scratch().frames), is_call) == 1;
}

// The module must be the one that is being called.
bool IsModel(uint64_t address) {
  auto* const module = reinterpret_cast<PyObject*>(address);
  KnownModule& known = known_modules[address % std::size(known_modules)];
  if (known.module != module || known.type != module->type) {
    int searched = 0;
    known = {module, module->type, HasWeights(Object::Borrow(module), searched) && IsOutermostCall()};
  }
  return known.is_model;
}

bool SteppingThreadHasClaim(uint64_t calls) {
  const SharedThread& stepping = shared_process->threads[shared_process->stepping_thread.load()];
  if (claim.tid == 0 || claim.tid != stepping.tid.load()) return false;
  const uint64_t now_ns = NowNs();
  if (calls == claim.seen_calls) return now_ns - claim.seen_ns < kPatienceNs;
  claim.seen_calls = calls;
  claim.seen_ns = now_ns;
  return true;
}

void EndClaim(PyObject* token) {
  if (token != claim.token) return;
  claim = {};
  FinishProfileOfCall();
}

// `Thread.join` returns before the thread has given up its slot, and the next request's thread may be running
// by then. So the claim ends earlier, when Python clears the dictionary that it keeps for each thread's
// extensions.
void EndClaimWithThread() {
  const Object token = Object::Own(py.PyCapsule_New(&claim, nullptr, EndClaim));
  claim.token = token.get();
  PyObject* const of_thread = py.PyThreadState_GetDict();
  if (!token || of_thread == nullptr || py.PyDict_SetItemString(of_thread, "stallwatch", token.get()) != 0)
    py.PyErr_Clear();
}

void ResetClaim() { claim = {}; }
STALLWATCH_ADD_HANDLER(after_fork, ResetClaim)

}  // namespace

void NoteClaimOfSteppingThread(uint64_t module) {
  if (module == 0 || IsModel(module)) claim.tid = this_thread.shared->tid.load(std::memory_order_relaxed);
}

bool TakeOverForInference(uint64_t module, uint64_t calls) {
  if (module == 0 || !IsModel(module)) return false;
  if (SteppingThreadHasClaim(calls)) {
    if (counted_model == 0) counted_model = module;
    if (counted_model == module) WriteUntimedBoundary({.event = wire::Event::kForwardNoGrad});
    return false;
  }
  if (!BecomeSteppingThread(reinterpret_cast<uint64_t>(py.PyGILState_GetThisThreadState()))) return false;
  EndClaimWithThread();
  PublishDispatchKeys();
  WatchScopes();
  return true;
}

}  // namespace stallwatch::shim
