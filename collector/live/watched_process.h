// One process that has joined: turns what it writes, and what can be seen of it, into a trace's records.
#pragma once

#include <absl/container/btree_map.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <tuple>
#include <vector>

#include "collector/base/settings.h"
#include "collector/live/freeze_watch.h"
#include "collector/live/gpu/gpu_watcher.h"
#include "collector/live/observe/death_watch.h"
#include "collector/live/observe/sampler.h"
#include "collector/live/rings/listener.h"
#include "collector/live/rings/ring_merger.h"
#include "collector/live/rings/ring_stacks.h"
#include "collector/steps/group_watcher.h"
#include "collector/steps/setup_watch.h"
#include "collector/steps/step_assembler.h"
#include "collector/steps/training_threads.h"
#include "collector/steps/update_watch.h"

namespace stallwatch {

class WatchedProcess {
 public:
  // `parent` is its nearest watched ancestor, or null.
  WatchedProcess(uint32_t number, JoinedProcess joined, const WatchedProcess* parent, StackTable& stacks,
                 HostGpus& gpus);

  // Reads its rings, and takes a sample that stands for `sample_weight_ns` unless that is 0. A worker's
  // sample carries the phase of its rank.
  void Poll(uint64_t sample_weight_ns, std::optional<pb::Phase> rank_phase = std::nullopt);
  // Hands on what has been read since the last call. What only a rank's report needs is kept until it is one.
  void Release(const RecordSink& sink);
  // Once a pulse: hands on what is summed over that time.
  void ReleaseSums(const RecordSink& sink);
  // Writes `info` if it is news.
  void Announce(const pb::Process& info, const RecordSink& sink);

  // It has marked its exit, or is gone.
  bool HasEnded() const;
  // Writes its last steps. The caller completes the Exit and writes it.
  pb::Exit Finish(const RecordSink& sink);
  // Lets it go on with its exit.
  void Dismiss();

  uint32_t number() const { return number_; }
  int pid() const { return pid_; }
  uint32_t parent() const { return parent_; }
  // Its furthest watched ancestor, or itself.
  uint32_t root() const { return root_; }
  int32_t launcher_rank() const { return launcher_rank_; }
  bool has_own_launcher_rank() const { return has_own_launcher_rank_; }
  uint64_t joined_ns() const { return joined_ns_; }
  const std::optional<pb::Process>& info() const { return info_; }
  bool is_rank() const { return info_ && info_->role() == pb::Process::RANK; }
  bool trains() const { return assembler_.trains() && !sampler_.is_loader_worker(); }
  // It trains, or is on its way to.
  bool acts_as_rank() const;
  uint64_t dropped_records() const;

  SharedProcess& shared() const { return *shared_; }
  StepAssembler& assembler() { return assembler_; }
  const UpdateWatch& updates() const { return updates_; }
  const SetupWatch& setups() const { return setups_; }
  // Of any thread.
  uint64_t last_boundary_ns() const { return threads_.last_boundary_ns(); }
  FreezeWatch& freezes() { return freezes_; }
  Sampler& sampler() { return sampler_; }
  GpuWatcher& gpu() { return gpu_; }
  GroupWatcher& groups() { return groups_; }

 private:
  using Records = std::vector<pb::Record>;
  // The kind of record, the kind of wait or call, the phase and the stack.
  using SumKey = std::tuple<int, int, pb::Phase, uint64_t>;

  void Take(pb::Record& record, uint32_t ring);
  void AddBoundary(const pb::Record& record, uint32_t ring);
  void AddUntimedSteps(uint64_t time_ns);
  void AddToSum(pb::Record& record);
  void AddSample(const Sampler::Reading& reading, uint64_t weight_ns, std::optional<pb::Phase> rank_phase);
  RecordSink Pending();

  uint32_t number_;
  int pid_;
  uint32_t parent_;
  uint32_t root_;
  Descriptor rank_claim_;  // held so that no other job's process joins as this rank
  int32_t launcher_rank_;
  bool has_own_launcher_rank_;
  uint64_t joined_ns_ = NowNs();
  std::shared_ptr<SharedProcess> shared_;
  StackTable& stacks_;
  DeathWatch death_watch_;
  Sampler sampler_;
  RingMerger rings_;
  RingStacks ring_stacks_;
  StepAssembler assembler_;
  TrainingThreads threads_{assembler_};
  UpdateWatch updates_;
  SetupWatch setups_;
  FreezeWatch freezes_;
  GpuWatcher gpu_;
  GroupWatcher groups_;
  std::optional<pb::Process> info_;

  Records pending_;
  absl::btree_map<SumKey, pb::Record> sums_;
  // Facts that it states once. A forked process has those of its parent.
  std::shared_ptr<Records> facts_ = std::make_shared<Records>();
  std::shared_ptr<const Records> parents_facts_;
  uint64_t written_untimed_steps_ = 0;
  bool has_joined_group_ = false;
};

}  // namespace stallwatch
