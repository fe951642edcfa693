#include "shim/hooks/torch/autograd_thread.h"

#include "shim/core/thread.h"
#include "shim/hooks/torch/api.h"
#include "shim/hooks/torch/dispatch_keys.h"
#include "shim/python/api.h"

namespace stallwatch::shim {

void NoteAutogradThread() {
  // A thread that times its waits has been the stepping one, or has been noted here already.
  if (this_thread.times_waits || !IsInsideBackwardPass()) return;
  // PyTorch makes the Python state of these threads as they start, and keeps it for as long as they live.
  this_thread.shared->python_thread.store(reinterpret_cast<uint64_t>(py.PyGILState_GetThisThreadState()));
  this_thread.times_waits = true;
  PublishDispatchKeys();
  this_thread.shared->runs_backward.store(1);
}

}  // namespace stallwatch::shim
