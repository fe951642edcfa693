// Sums one process's GPU work by the step that launched it.
//
// Work belongs to the step and phase in which the host launched it. Time on the GPU is cut where each step's
// last work ends, so that spans and busy times add up over steps although streams overlap. A process's
// devices count as one.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <deque>
#include <functional>
#include <optional>
#include <queue>
#include <string_view>
#include <vector>

#include "collector/base/phases.h"
#include "collector/base/record_sink.h"

namespace stallwatch {

// NCCL's and RCCL's.
bool IsCommunicationKernel(std::string_view name);

class GpuStepAssembler {
 public:
  using KernelNamer = std::function<std::string_view(uint32_t kernel)>;

  // More work than this, waiting for its steps, is dropped, and those steps count as untimed.
  static constexpr size_t kMaxWaitingItems = 1 << 18;

  GpuStepAssembler(uint32_t process, KernelNamer namer, RecordSink sink,
                   size_t most_waiting = kMaxWaitingItems)
      : process_(process), namer_(std::move(namer)), sink_(std::move(sink)), most_waiting_(most_waiting) {}

  // Takes every Step of the process, timed or not, and its GpuWork and GpuTiming; ignores other records. Work
  // may come before or after its step, in any order. A step gets a GpuStep if timing was ON from its first
  // instant to its last, as soon as DELIVERED has reached its end.
  void Add(const pb::Record& record);

  // The process has ended. Writes what was delivered of the time after the last step.
  void Finish();

 private:
  struct Window {
    uint64_t on_ns;
    uint64_t off_ns;
  };
  struct HostStep {
    uint64_t number;
    uint64_t begin_ns;
    uint64_t end_ns;
    bool unfinished;
  };
  struct HostSpan {
    uint64_t begin_ns;
    uint64_t end_ns;
    pb::Phase phase;
  };
  enum class Kind : uint8_t { kCompute, kCommunication, kMemory };
  struct Item {
    uint64_t launch_ns;
    uint64_t start_ns;
    uint64_t end_ns;
    uint32_t kernel;
    Kind kind;
    bool follows_sync;
  };
  template <uint64_t Item::* time>
  struct Later {
    bool operator()(const Item& left, const Item& right) const { return left.*time > right.*time; }
  };
  template <uint64_t Item::* time>
  using EarliestFirst = std::priority_queue<Item, std::vector<Item>, Later<time>>;

  void AddStep(uint64_t end_ns, const pb::Step& step);
  void AddItem(const pb::GpuWork::Item& item);
  void AddTiming(uint64_t time_ns, const pb::GpuTiming& timing);
  void SettleReadySteps();
  void SettleFirstStep(bool delivered);
  // Returns when the last of the work ends, or nothing if there is none.
  std::optional<uint64_t> SumLaunches(uint64_t launched_until_ns, pb::GpuStep& sum);
  void SumGpuTime(uint64_t until_ns, pb::GpuStep& sum);
  PhaseTimes SplitIdle(uint64_t begin_ns, const Item& next) const;
  pb::Phase PhaseAt(uint64_t time_ns) const;
  // The last one that overlaps the step, or null.
  const Window* WindowOf(const HostStep& step) const;

  uint32_t process_;
  KernelNamer namer_;
  RecordSink sink_;
  size_t most_waiting_;
  absl::flat_hash_map<uint32_t, Kind> kernel_kinds_;
  std::deque<Window> windows_;
  std::deque<HostStep> steps_;
  std::deque<HostSpan> spans_;
  EarliestFirst<&Item::launch_ns> by_launch_;
  EarliestFirst<&Item::start_ns> by_start_;
  uint64_t finished_steps_ = 0;
  uint64_t delivered_ns_ = 0;
  uint64_t lost_until_ns_ = 0;           // work launched before this is not all here
  std::optional<uint64_t> frontier_ns_;  // the end of the settled steps' work, if it was timed
  bool gone_ = false;
};

}  // namespace stallwatch
