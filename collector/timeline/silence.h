// How long a rank has made no progress.
#pragma once

#include <algorithm>
#include <cstdint>

#include "collector/timeline/transfers.h"
#include "proto/records.pb.h"

namespace stallwatch {

// Suspended, at a prompt, or between a notebook's cells: not the job's own time.
bool AwaitsUser(const pb::Pulse& pulse, uint32_t activities);

class Silence {
 public:
  struct Context {
    uint32_t activities = 0;  // of the stepping thread's stack
    bool has_stepped = false;
    bool has_peers = false;
    bool is_idle = false;
  };

  void AddPulse(uint64_t time_ns, uint64_t interval_ns, const pb::Pulse& pulse, const Context& context);

  uint64_t since_ns() const { return since_ns_; }
  uint64_t duration_ns() const { return now_ns_ - since_ns_; }
  // Without the time up to when it was last idle.
  uint64_t since_idle_ns() const { return now_ns_ - std::max(since_ns_, idle_ns_); }
  bool is_idle() const { return now_ns_ != 0 && idle_ns_ == now_ns_; }
  // Since the last phase boundary, whatever else has happened.
  uint64_t without_boundary_ns() const { return now_ns_ - boundary_ns_; }
  // Whether it has lately been computing, or waiting for a core to. CUDA and NCCL waits spin, and do not
  // count.
  bool computes() const;
  // The longest one that has ended since start-up.
  uint64_t longest_ended_ns() const { return longest_ended_ns_; }
  // The longest time without a boundary that has ended since start-up.
  uint64_t longest_span_ns() const { return longest_span_ns_; }

 private:
  Transfers transfers_;
  uint64_t now_ns_ = 0;
  uint64_t idle_ns_ = 0;
  uint64_t since_ns_ = 0;
  uint64_t boundary_ns_ = 0;
  uint64_t last_boundary_seen_ns_ = 0;
  uint64_t input_bytes_ = 0;
  double busy_cores_ = 0;
  bool began_after_start_up_ = false;
  uint64_t longest_ended_ns_ = 0;
  uint64_t longest_span_ns_ = 0;
};

}  // namespace stallwatch
