#include "shim/hooks/libc/uploads.h"

#include <unistd.h>

#include <atomic>

#include "shim/core/thread.h"

namespace stallwatch::shim {
namespace {

// Higher descriptors share the entries of lower ones.
constexpr unsigned kEntries = 4096;
constinit std::atomic<bool> is_connection[kEntries] = {};

int Mark(int descriptor, bool is_connected) {
  if (descriptor >= 0) is_connection[descriptor % kEntries].store(is_connected, std::memory_order_relaxed);
  return descriptor;
}

}  // namespace

int NoteOpened(int descriptor) { return Mark(descriptor, false); }

int NoteConnection(int descriptor) { return Mark(descriptor, true); }

ssize_t NoteSent(ssize_t size) {
  if (shared_process == nullptr || size <= 0) return size;
  std::atomic<uint64_t>& total =
      IsSteppingThread() ? shared_process->stepping_thread_output : shared_process->other_threads_output;
  total.fetch_add(size, std::memory_order_relaxed);
  return size;
}

ssize_t NoteWritten(int descriptor, bool has_waited, ssize_t size) {
  // What a job prints while it waits is no progress.
  if (descriptor <= STDERR_FILENO) return size;
  const bool is_upload = has_waited || is_connection[descriptor % kEntries].load(std::memory_order_relaxed);
  return is_upload ? NoteSent(size) : size;
}

}  // namespace stallwatch::shim
