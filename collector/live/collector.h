// The collector's loop: a tick reads the rings and samples, and twice a second a checkup runs the detectors.
#pragma once

#include <absl/container/node_hash_map.h>

#include <atomic>
#include <cstdint>
#include <random>
#include <string>
#include <vector>

#include "collector/live/evidence.h"
#include "collector/live/pulse_meter.h"
#include "collector/live/reporter.h"
#include "collector/live/stuck_killer.h"
#include "collector/live/uplink/server_link.h"

namespace stallwatch {

class Collector {
 public:
  // `problems` are said once the job turns out to train.
  Collector(Descriptor listener, Settings settings, std::vector<std::string> problems);

  // Until the job's last process has gone, or a while after `asked_to_end` is set.
  void Run(const std::atomic<bool>& asked_to_end);

 private:
  void Add(const pb::Record& record);
  void Admit(uint64_t timeout_ns);
  uint64_t TickNs();
  void Tick();
  void PollWorkers(WatchedProcess& rank, uint64_t weight_ns);
  void End(const std::vector<WatchedProcess*>& ended);
  void TakePulse(WatchedProcess& rank, uint64_t collector_cpu_ns);
  void Checkup();
  void Conclude(bool conclusive);
  void OpenRun();
  void ComplainOfTrace();
  void AnswerStacksRequest();

  Settings settings_;
  std::vector<std::string> problems_;
  RecordSink sink_ = [this](const pb::Record& record) { Add(record); };
  Listener listener_;
  Recorder recorder_;
  Job job_;
  Reporter reporter_;
  ServerLink server_;
  NodeProfileRequests node_profiles_;
  StuckKiller killer_;
  absl::node_hash_map<uint32_t, PulseMeter> meters_;
  std::minstd_rand jitter_{static_cast<uint32_t>(NowNs())};
  uint64_t last_tick_ns_ = NowNs();
  uint64_t last_checkup_ns_ = NowNs();
  GapMeter gaps_;
  std::string missing_kernel_figures_ = DescribeMissingKernelFigures();
  uint64_t rest_ns_ = 0;  // before this tick
  uint64_t opened_ns_ = 0;
  uint64_t cpu_ns_ = 0;
  uint64_t memory_kills_[2];  // at the last checkup, and at the one before
  size_t workers_sampled_ = 0;
};

}  // namespace stallwatch
