#include "shim/hooks/torch/inference_threads.h"

#include "shim/core/handlers.h"
#include "shim/events/training_threads.h"
#include "shim/hooks/torch/dispatch_keys.h"
#include "shim/hooks/torch/models.h"
#include "shim/hooks/torch/scopes.h"
#include "shim/hooks/torch/step_profile.h"
#include "shim/python/api.h"

namespace stallwatch::shim {
namespace {

// The stepping thread loses its claim once it has called no module for this long.
constexpr uint64_t kPatienceNs = kSecond / 2;

// The GIL guards these.
struct Claim {
  int32_t tid = 0;                  // of the last stepping thread to call a model
  const PyObject* token = nullptr;  // of the last thread to take over
  uint64_t seen_calls = 0;
  uint64_t seen_ns = 0;  // when another thread first saw that count
};
constinit Claim claim;

// A batch may pass through several models, and only this one's calls are counted.
STALLWATCH_THREAD_LOCAL uint64_t counted_model = 0;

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

void NoteClaimOfSteppingThread() { claim.tid = this_thread.shared->tid.load(std::memory_order_relaxed); }

bool TakeOverForInference(uint64_t module, uint64_t calls) {
  if (module == 0 || !IsKnownAsModel(module)) return false;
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
