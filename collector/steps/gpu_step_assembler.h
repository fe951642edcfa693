// Sums one process's GPU work by the step that launched it.
//
// The GPU runs behind the host, and its times arrive later still, so three things are matched here: the
// host's steps with their spans, the items of GPU work, and the windows in which kernel times were taken. A
// step waits until the shim has delivered all the work that was launched up to its end. It is then summed in
// two ways:
//
//   - By launch. An item belongs to the step and the phase in which the host launched it. This gives the
//     kernels and the time of each phase.
//   - By the GPU's clock. That clock is cut at the *frontier*, where the last work of a step ends. From one
//     frontier to the next, the union of all items is busy time, and each gap goes to the host's phase.
//     Busy and idle time thus add up over steps, although streams overlap.
//
// The hazard is a step of which only some work is known, because timing began or ended within it, or items
// were lost. Such a step would look idle, so it gets no GpuStep. A process's devices count as one.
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

class GpuStepAssembler {
 public:
  using KernelNamer = std::function<std::string_view(uint32_t kernel)>;

  // More work than this, waiting for its steps, is dropped, and those steps count as untimed.
  static constexpr size_t kMaxWaitingItems = 1 << 18;
  // A set of devices has a bit for each.
  static constexpr uint32_t kMaxDevices = 64;

  GpuStepAssembler(uint32_t process, KernelNamer namer, RecordSink sink,
                   size_t max_waiting = kMaxWaitingItems)
      : process_(process), namer_(std::move(namer)), sink_(std::move(sink)), max_waiting_(max_waiting) {}

  // Takes every Step of the process, timed or not, and its GpuWork and GpuTiming; ignores other records. Work
  // may come before or after its step, in any order. A step gets a GpuStep if timing was ON from its first
  // instant to its last, as soon as DELIVERED has reached its end.
  void Add(const pb::Record& record);

  // Call this when later work is timed against another clock, so that no pace is measured across the change.
  void ForgetLag() { lag_ns_.reset(); }
  // Forgets the work of all steps that are still to be written, and how far the GPU had come.
  void DropWaitingItems();

  // Call this when the process has ended. Writes what was delivered of the time after the last step.
  void Finish();

 private:
  // Kernel times were taken, or were lost, for the launches between these two times.
  struct Window {
    uint64_t on_ns;
    uint64_t off_ns;
  };
  struct HostStep {
    uint64_t number;
    uint64_t begin_ns;
    uint64_t end_ns;
    bool unfinished;
    uint64_t training_ns;
  };
  struct HostSpan {
    uint64_t begin_ns;
    uint64_t end_ns;
    pb::Phase phase;
  };
  enum class Kind : uint8_t { kCompute, kCommunication, kMemory, kHostCopy };
  struct Item {
    uint64_t launch_ns;
    uint64_t start_ns;
    uint64_t end_ns;
    uint32_t kernel;
    uint32_t stack;
    Kind kind;
    bool follows_sync;
    uint8_t device;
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
  Kind KindOf(const pb::GpuWork::Item& item);
  void SettleReadySteps();
  // `delivered` is false for a step that can wait no longer for its work.
  void SettleFirstStep(bool delivered);
  // Returns the item that ends last, or nothing if there is none.
  std::optional<Item> SumLaunches(uint64_t launched_until_ns, pb::GpuStep& sum);
  // Returns the end of the last loss that overlaps the step, or 0.
  uint64_t EndOfLossIn(const HostStep& step);
  // `began_ns` is where the work of the step before ended, if that is known.
  void AddPace(const HostStep& step, std::optional<uint64_t> began_ns, pb::GpuStep& sum);
  void SumGpuTime(uint64_t until_ns, pb::GpuStep& sum);
  // Divides the gap from `begin_ns` to the start of `next` among the phases of the host.
  PhaseTimes SplitIdle(uint64_t begin_ns, const Item& next) const;
  pb::Phase PhaseAt(uint64_t time_ns) const;
  // Returns the last window that overlaps the step, or null.
  const Window* WindowOf(const HostStep& step) const;

  uint32_t process_;
  KernelNamer namer_;
  RecordSink sink_;
  size_t max_waiting_;
  absl::flat_hash_map<uint32_t, Kind> kernel_kinds_;
  std::deque<Window> windows_;
  std::deque<Window> losses_;
  std::deque<HostStep> steps_;
  std::deque<HostSpan> spans_;
  // Each item is in both queues, one for each way of summing.
  EarliestFirst<&Item::launch_ns> by_launch_;
  EarliestFirst<&Item::start_ns> by_start_;
  uint64_t finished_steps_ = 0;
  bool was_provisional_ = false;
  // All work that was launched up to this time has arrived.
  uint64_t delivered_ns_ = 0;
  // Some work that was launched before this time is missing.
  uint64_t lost_until_ns_ = 0;
  // The work of the settled steps ended at this time. It is unknown after a step whose end was not timed.
  std::optional<uint64_t> frontier_ns_;
  // The frontier is unknown because work was lost, so the time before the next step's first work is too.
  bool has_lost_frontier_ = false;
  // The lag of the last step that got a GpuStep, and the number and the host's time of the steps since.
  std::optional<uint64_t> lag_ns_;
  uint64_t steps_since_lag_ = 0;
  uint64_t training_since_lag_ns_ = 0;
  bool has_had_step_ = false;
  // The shim has given kernel times up for good.
  bool gone_ = false;
};

}  // namespace stallwatch
