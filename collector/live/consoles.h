// The job's stderr streams. Under srun or mpirun each rank has its own, which ends with that rank.
#pragma once

#include <absl/container/btree_map.h>

#include <cstdint>
#include <memory>
#include <vector>

#include "collector/live/console.h"
#include "collector/live/job.h"

namespace stallwatch {

class Consoles {
 public:
  Consoles();

  // Keeps it only if it is not that of the process's first watched ancestor.
  void Add(const WatchedProcess& process, Descriptor standard_error);

  // That of the process that started the collector or, once that is closed, another.
  Console& Main();
  // That of its first watched ancestor, which is where the user looks, and its own if that is another.
  std::vector<Console*> Of(const WatchedProcess& process);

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
  absl::btree_map<uint32_t, std::unique_ptr<Console>> by_process_;
};

}  // namespace stallwatch
