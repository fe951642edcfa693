#include "shim/events/wait.h"

#include "shim/events/boundaries.h"
#include "shim/events/gpu_state.h"
#include "shim/python/own_stack.h"

namespace stallwatch::shim {

void RecordLongWait(wire::WaitKind kind, uint64_t end_ns, uint64_t duration_ns) {
  if (!IsSteppingThread()) return;
  // On a GPU this is the wait for PyTorch's own thread, which comes in every step and is no fault of a line.
  if (kind == wire::WaitKind::kLock && IsInScope(wire::kInBackward) && HasLaunched()) return;
  if (const Recording recording; recording) {
    const uint64_t stack = CaptureStackFromAnywhere(recording);
    recording.Write(end_ns).Wait(kind, stack, duration_ns);
  }
}

}  // namespace stallwatch::shim
