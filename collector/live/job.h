// The job's processes on this host, and the role of each.
#pragma once

#include <absl/container/btree_map.h>

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "collector/live/watched_process.h"

namespace stallwatch {

class Job {
 public:
  // `raw` takes the raw records of all the job's processes, and leads to `steps`.
  Job(std::string host, GpuTimingMode gpu_timing, const RecordSink& raw, const JobSteps& steps)
      : host_(std::move(host)),
        stacks_(raw),
        gpus_(gpu_timing, raw),
        surroundings_{raw, steps, stacks_, gpus_} {}

  const WatchedProcess& Add(JoinedProcess joined);
  void Remove(const WatchedProcess& process);
  // Writes a Process record for each one whose role has changed.
  void AssignRoles();
  // Whether a process has left a line of stderr open since the last call, as a progress bar does.
  bool TakeOpenLine();

  // In the order in which they joined, so parents come first.
  std::vector<WatchedProcess*> processes() const;
  std::vector<WatchedProcess*> ranks() const;
  std::vector<WatchedProcess*> WorkersOf(const WatchedProcess& rank) const;
  // Null if there is none, or it has ended.
  WatchedProcess* Find(uint32_t number) const;
  bool IsBelow(const WatchedProcess& process, const WatchedProcess& ancestor) const;
  bool empty() const { return processes_.empty(); }
  const StackTable& stacks() const { return stacks_; }

 private:
  const WatchedProcess* NearestWatchedAncestor(int pid) const;
  pb::Process DescribeRank(WatchedProcess& process);

  std::string host_;
  StackTable stacks_;
  HostGpus gpus_;
  WatchedProcess::Surroundings surroundings_;
  absl::btree_map<uint32_t, std::unique_ptr<WatchedProcess>> processes_;
  uint32_t last_number_ = 0;
  uint32_t attempt_ = 0;
  std::vector<uint32_t> ended_ranks_;  // of this attempt
  bool ended_mid_line_ = false;
};

}  // namespace stallwatch
