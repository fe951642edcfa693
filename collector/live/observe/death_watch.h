// Learns how a process ended, though it is not our child.
//
// From Linux 6.15 a pidfd keeps the exit status. Before that it is in /proc only until the parent reaps the
// process. So a thread waits on a robust mutex that the process holds: the kernel releases that early in the
// exit, while there is still all the process's memory to free.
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

  // For a process that has ended. 0 if none did it, or if that is unknown.
  uint32_t Signal() const;
  // At the moment of death, before its own share was freed.
  bool SharedMemoryWasFull() const;

 private:
  struct Sighting;

  Descriptor pidfd_;
  std::shared_ptr<Sighting> sighting_;
};

}  // namespace stallwatch
