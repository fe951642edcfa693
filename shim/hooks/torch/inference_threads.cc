#include "shim/hooks/torch/inference_threads.h"

#include <algorithm>

#include "shim/core/handlers.h"
#include "shim/core/thread.h"
#include "shim/hooks/torch/api.h"
#include "shim/hooks/torch/dispatch_keys.h"
#include "shim/hooks/torch/scopes.h"
#include "shim/python/api.h"

namespace stallwatch::shim {
namespace {

constexpr uint64_t kFirstPatienceNs = kSecond / 2;
constexpr uint64_t kLongestPatienceNs = 600 * kSecond;

// The GIL guards this.
struct Claims {
  int32_t claimant_tid = 0;         // the last stepping thread to call a model
  const PyObject* token = nullptr;  // of the last thread to take over
  uint64_t seen_calls = 0;
  uint64_t seen_ns = 0;  // when another thread first saw that count
  uint64_t patience_ns = kFirstPatienceNs;
  bool has_told_of_others = false;
};
constinit Claims claims;

bool IsImportingThread() { return this_thread.shared != nullptr && this_thread.index == 0; }

bool SteppingThreadHasClaim() {
  return claims.claimant_tid != 0 &&
         shared_process->threads[shared_process->stepping_thread.load()].tid.load() == claims.claimant_tid;
}

STALLWATCH_COLD void TellOfOtherThreads() {
  claims.has_told_of_others = true;
  if (const Recording recording; recording)
    recording.Write().BlindSpot("several threads call models, and only one at a time has its calls counted");
}

void EndClaim(PyObject* token) {
  if (token != claims.token) return;
  claims.token = nullptr;
  claims.claimant_tid = 0;
}

// `Thread.join` returns before the thread has given up its slot, and the next request's thread may be running
// by then. So the claim ends earlier, when Python clears the dictionary that it keeps for each thread's
// extensions.
void EndClaimWithThread() {
  const Object token = Object::Own(py.PyCapsule_New(&claims, nullptr, EndClaim));
  claims.token = token.get();
  PyObject* const of_thread = py.PyThreadState_GetDict();
  if (!token || of_thread == nullptr || py.PyDict_SetItemString(of_thread, "stallwatch", token.get()) != 0)
    py.PyErr_Clear();
}

void ResetClaims() { claims = {}; }
STALLWATCH_ADD_HANDLER(after_fork, ResetClaims)

}  // namespace

void NoteClaimOfSteppingThread() {
  claims.claimant_tid = this_thread.shared->tid.load(std::memory_order_relaxed);
}

bool MayTakeOverForInference(uint64_t calls) {
  if (shared_process == nullptr || shared_process->training_tid.load(std::memory_order_relaxed) != 0)
    return false;
  if (IsImportingThread() || !SteppingThreadHasClaim()) return true;
  const uint64_t now_ns = NowNs();
  if (calls == claims.seen_calls) return now_ns - claims.seen_ns >= claims.patience_ns;
  claims.seen_calls = calls;
  claims.seen_ns = now_ns;
  // Threads that are about to train have their steps counted, and beside the importing thread others are
  // mostly making batches.
  const bool serves = shared_process->stepping_thread.load() != 0 && !torch.grad_enabled();
  if (serves && !claims.has_told_of_others) TellOfOtherThreads();
  return false;
}

bool TakeOverForInference() {
  if (IsImportingThread()) claims.patience_ns = std::min(4 * claims.patience_ns, kLongestPatienceNs);
  if (!BecomeSteppingThread(reinterpret_cast<uint64_t>(py.PyGILState_GetThisThreadState()))) return false;
  EndClaimWithThread();
  PublishDispatchKeys();
  WatchScopes();
  return true;
}

}  // namespace stallwatch::shim
