// Learns which signal killed a process, although the collector is not its parent and cannot wait for it.
//
// From Linux 6.15 a pidfd keeps the exit status. On older kernels the status is in /proc only from the start
// of the exit until the parent reaps the process, which a look at each tick would mostly miss. The shim
// therefore locks a robust mutex in shared memory and never unlocks it, and a thread here sleeps on that
// mutex. The kernel releases it early in the exit, when it has yet to free the process's memory, and the
// thread reads /proc in that time.
//
// The thread can still lose the race against the parent, and the cause of death is then unknown.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "collector/base/file.h"
#include "proto/shared_memory.h"

namespace stallwatch {

class DeathWatch {
 public:
  DeathWatch(int pid, std::shared_ptr<SharedProcess> shared);

  // Returns the signal that killed the process, or 0 if none did or that is unknown. Call this once the
  // process has ended.
  uint32_t Signal() const;
  // Returns whether /dev/shm is full, or was full at the moment of death, before the process's own share was
  // freed.
  bool SharedMemoryWasFull() const;

 private:
  struct AtDeath;

  Descriptor pidfd_;
  std::shared_ptr<AtDeath> at_death_;
};

}  // namespace stallwatch
