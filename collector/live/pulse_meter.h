// Takes one rank's pulse: the signs of life and the resources of it and its descendants.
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

  uint64_t descriptor_limit() const { return descriptor_limit_; }

 private:
  // Turns a total into its growth since the last reading.
  class Growth {
   public:
    uint64_t Take(uint64_t total) {
      return SaturatingSub(total, std::exchange(total_, total).value_or(total));
    }

   private:
    std::optional<uint64_t> total_;
  };

  void AddActivity(pb::Pulse& pulse, WatchedProcess& rank, const Job& job);
  void NoteBackgroundTraffic(WatchedProcess& rank, const Job& job);
  void AddNetwork(pb::Pulse& pulse, WatchedProcess& rank, const Job& job, std::span<const int> others);
  void AddSilence(pb::Pulse& pulse, WatchedProcess& rank, const Job& job);
  bool ParentWaits(WatchedProcess& rank, const Job& job);
  void AddMemory(pb::Pulse& pulse, int pid, std::span<WatchedProcess* const> workers);

  Cgroups cgroups_;
  uint64_t descriptor_limit_;
  UsageMeter own_usage_;
  UsageMeter others_usage_;
  Growth gpu_calls_;
  Growth received_;
  Growth parents_waits_;
  Growth own_output_;
  Growth other_output_;
  Growth run_queue_;
  Growth throttled_;
  Growth major_faults_;
  uint64_t last_boundary_ns_ = 0;
  uint64_t silent_pulses_ = 0;
  // Listing sockets takes longer the more the machine has. A silent job has a core to spare, and a working
  // one may not.
  CpuBudget listing_in_silence_{100};
  CpuBudget listing_at_work_{2000};
  UploadMeter uploads_;
  bool listens_ = false;
  bool parent_listens_ = false;
  // What each worker still shares is costly to learn and changes slowly, unlike its total.
  absl::flat_hash_map<uint32_t, uint64_t> shared_bytes_;
  size_t workers_measured_ = 0;
  CpuBudget measuring_workers_{400};
};

}  // namespace stallwatch
