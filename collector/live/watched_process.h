// One process that has joined the collector. This reads its rings and looks at it from outside, and hands
// what it finds to the pipeline as raw records, in which stacks and kernels have the trace's ids.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "collector/live/freeze_watch.h"
#include "collector/live/gpu/gpu_watcher.h"
#include "collector/live/observe/death_watch.h"
#include "collector/live/observe/sampler.h"
#include "collector/live/rings/listener.h"
#include "collector/live/rings/ring_merger.h"
#include "collector/live/rings/ring_stacks.h"
#include "collector/steps/job_steps.h"

namespace stallwatch {

class WatchedProcess {
 public:
  // What all the processes of a job share.
  struct Surroundings {
    RecordSink raw;  // leads to `steps`
    const JobSteps& steps;
    StackTable& stacks;
    HostGpus& gpus;
  };

  // `parent` is the nearest watched ancestor, or null.
  WatchedProcess(uint32_t number, JoinedProcess joined, const WatchedProcess* parent,
                 const Surroundings& surroundings);

  // Reads the rings, and takes a sample that stands for `sample_weight_ns` unless that is 0.
  void Poll(uint64_t sample_weight_ns);
  // Writes a Freeze if the process stood still in this gap of the collector's loop.
  void AddGap(const Gap& gap);
  // Writes `info` if it is news.
  void Announce(const pb::Process& info);

  // Whether the process has marked its exit, or is gone.
  bool HasEnded() const;
  // Says how the process ended. The caller completes the Exit and writes it.
  pb::Exit Finish();
  // Lets the process go on with its exit.
  void Dismiss();

  uint32_t number() const { return number_; }
  int pid() const { return pid_; }
  uint32_t parent() const { return parent_; }
  // Returns the number of the furthest watched ancestor, or its own.
  uint32_t root() const { return root_; }
  int32_t launcher_rank() const { return launcher_rank_; }
  bool has_own_launcher_rank() const { return has_own_launcher_rank_; }
  uint64_t joined_ns() const { return joined_ns_; }
  const std::optional<pb::Process>& info() const { return info_; }
  bool is_rank() const { return steps_->is_rank(); }
  bool trains() const { return steps_->trains() && !sampler_.is_loader_worker(); }
  // Whether the process trains, or is on its way to.
  bool acts_as_rank() const;
  uint64_t dropped_records() const;

  SharedProcess& shared() const { return *shared_; }
  // What the pipeline has made of this process's records so far.
  const ProcessSteps& steps() const { return *steps_; }
  FreezeWatch& freezes() { return freezes_; }
  Sampler& sampler() { return sampler_; }
  GpuWatcher& gpu() { return gpu_; }

 private:
  void Take(pb::Record& record, uint32_t ring);
  void WriteSample(const Sampler::Reading& reading, uint64_t weight_ns);

  uint32_t number_;
  int pid_;
  uint32_t parent_;
  uint32_t root_;
  Descriptor rank_claim_;  // held so that no other job's process joins as this rank
  int32_t launcher_rank_;
  bool has_own_launcher_rank_;
  uint64_t joined_ns_ = NowNs();
  std::shared_ptr<SharedProcess> shared_;
  RecordSink raw_;
  std::shared_ptr<const ProcessSteps> steps_;
  StackTable& stacks_;
  DeathWatch death_watch_;
  Sampler sampler_;
  RingMerger rings_;
  RingStacks ring_stacks_;
  FreezeWatch freezes_;
  GpuWatcher gpu_;
  std::optional<pb::Process> info_;
};

}  // namespace stallwatch
