// Takes one rank's pulse: a record, twice a second, of what the rank and its descendants have done since the
// last one, and of the cores and memory that they have.
//
// Steps tell nothing about a rank that has stopped making them. The detectors then go by its pulses to tell a
// hang from a long save, a compilation, an upload or a server that waits for requests. A pulse is called
// silent if the rank has passed no boundary since the one before.
//
// The cheap figures, mostly from /proc and the shared memory, are in every pulse. Those that only explain a
// silence, such as the whole tree of descendants and the traffic on their sockets, are read for silent
// pulses. Reading must not slow the job, so each costly figure has a CpuBudget. Most figures are the growth
// of a total, and the first pulse gives 0 for those.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <span>

#include "collector/live/cpu_budget.h"
#include "collector/live/job.h"
#include "collector/live/observe/resources.h"
#include "collector/live/observe/sockets.h"

namespace stallwatch {

class PulseMeter {
 public:
  explicit PulseMeter(int pid) : cgroups_(pid), descriptor_limit_(DescriptorLimit(pid)) {}

  pb::Pulse Take(WatchedProcess& rank, const Job& job);

  // Returns the limit as it was last read, since it cannot be read once the process is gone.
  uint64_t descriptor_limit() const { return descriptor_limit_; }

 private:
  // Turns a total into its growth since the last reading.
  class Delta {
   public:
    uint64_t Take(uint64_t total) {
      const uint64_t before = total_.value_or(total);
      total_ = total;
      return SaturatingSub(total, before);
    }

   private:
    std::optional<uint64_t> total_;
  };

  void AddActivity(pb::Pulse& pulse, WatchedProcess& rank, const Job& job);
  void NoteBackgroundTraffic(WatchedProcess& rank, const Job& job);
  void AddNetwork(pb::Pulse& pulse, WatchedProcess& rank, const Job& job, std::span<const int> others);
  void AddSilence(pb::Pulse& pulse, WatchedProcess& rank, const Job& job);
  bool ParentWaits(WatchedProcess& rank, const Job& job);
  uint64_t TakeRunQueueNs(WatchedProcess& rank);
  void MeasureNextWorker(std::span<WatchedProcess* const> workers);
  void AddMemory(pb::Pulse& pulse, int pid, std::span<WatchedProcess* const> workers);
  void AddDescriptors(pb::Pulse& pulse, int pid);
  void AddWorkerCores(pb::Pulse& pulse, std::span<WatchedProcess* const> workers);

  Cgroups cgroups_;
  uint64_t descriptor_limit_;
  // These two keep their last readings, since a process that ends and a loader between epochs give none.
  uint64_t open_descriptors_ = 0;
  uint32_t worker_cores_ = 0;
  CpuBudget counting_descriptors_{1000};
  UsageMeter own_usage_;
  UsageMeter others_usage_;
  Delta gpu_calls_;
  Delta received_;
  Delta parents_waits_;
  Delta own_output_;
  Delta other_output_;
  Delta run_queue_;
  Delta spare_time_;  // In this time, neither the stepping thread nor the one that runs backward ran.
  int run_queue_tid_ = 0;
  Delta throttled_;
  Delta major_faults_;
  uint64_t last_boundary_ns_ = 0;
  uint64_t silent_pulses_ = 0;
  // Listing sockets takes longer the more the machine has. A silent job has a core to spare, and a working
  // one may not.
  CpuBudget listing_in_silence_{100};
  CpuBudget listing_at_work_{2000};
  UploadMeter uploads_;
  bool listens_ = false;
  bool parent_listens_ = false;
  // The memory that each worker still shares with its parent, by process number. That is costly to learn and
  // changes slowly, unlike the worker's total, so one worker is measured at a time.
  absl::flat_hash_map<uint32_t, uint64_t> shared_bytes_;
  size_t workers_measured_ = 0;
  bool worker_copies_pages_ = false;
  CpuBudget measuring_workers_{400};
  CpuBudget measuring_workers_soon_{25};
};

}  // namespace stallwatch
