// The job's stderr streams. Under srun or mpirun each rank has its own, which ends with that rank.
#pragma once

#include <absl/container/btree_map.h>

#include <cstdint>
#include <memory>

#include "collector/live/console.h"
#include "collector/live/job.h"

namespace stallwatch {

class Consoles {
 public:
  Consoles();

  // For a process with no watched ancestor, and for its descendants.
  void Add(uint32_t root, Descriptor standard_error);

  // That of the process that started the collector or, once that is closed, another.
  Console& Main();
  Console& Of(const WatchedProcess& process);

  void Drain(uint64_t patience_ns) const;
  // Closes the pipes that the job has closed, as a daemon or an ended rank has. Their readers wait for the
  // end.
  void ReleaseAbandoned(const Job& job);
  // For when the collector outlives the job.
  void ReleaseAll();

 private:
  void ReleaseOwn();

  std::unique_ptr<Console> own_;
  bool own_is_released_ = false;
  absl::btree_map<uint32_t, std::unique_ptr<Console>> by_root_;
};

}  // namespace stallwatch
