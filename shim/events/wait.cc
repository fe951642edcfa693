#include "shim/events/wait.h"

#include "shim/python/own_stack.h"

namespace stallwatch::shim {

void RecordLongWait(wire::WaitKind kind, uint64_t end_ns, uint64_t duration_ns) {
  if (!IsSteppingThread()) return;
  if (const Recording recording; recording) {
    const uint64_t stack = CaptureStackFromAnywhere(recording);
    recording.Write(end_ns).Wait(kind, stack, duration_ns);
  }
}

}  // namespace stallwatch::shim
