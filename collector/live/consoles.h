// Keeps the job's stderr streams, and chooses the one on which a message appears.
//
// Under srun or mpirun each rank has a stderr of its own, and an alert belongs on that of the rank at fault.
// Holding those streams is a hazard: whoever reads a pipe waits until every writer has closed it, so a
// launcher or a shell would wait for the collector. A pipe is therefore closed as soon as no process that it
// was kept for has it open.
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

  // Keeps a process's stderr, unless it is the same stream as that of the process's furthest watched
  // ancestor.
  void Add(const WatchedProcess& process, Descriptor standard_error);

  // Returns the stderr of the process that started the collector or, once that is closed, any other.
  Console& Main();
  // Returns the stderr of the process's furthest watched ancestor, which is where the user looks, and the
  // process's own if that is another.
  std::vector<Console*> Of(const WatchedProcess& process);

  void Drain(uint64_t timeout_ns) const;
  // Closes the streams that the job has closed, as a daemon or an ended rank has.
  void ReleaseAbandoned(const Job& job);
  // Closes the streams at the job's end, so that no reader waits while the collector finishes the trace.
  void ReleaseAll();

 private:
  void ReleaseOwn();

  std::unique_ptr<Console> own_;
  bool own_is_released_ = false;
  absl::btree_map<uint32_t, std::unique_ptr<Console>> by_process_;
};

}  // namespace stallwatch
