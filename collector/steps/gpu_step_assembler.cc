#include "collector/steps/gpu_step_assembler.h"

#include <absl/container/btree_map.h>

#include <algorithm>
#include <array>
#include <ranges>
#include <string>
#include <utility>

#include "collector/knowledge/kernel_name.h"

namespace stallwatch {
namespace {

constexpr uint64_t kStillOn = UINT64_MAX;
// This many kernels are enough to name what a step spends its GPU time on, in a record of under 200 bytes.
constexpr size_t kTopKernels = 12;
constexpr size_t kTopLines = 48;
// A waiting step, with its spans, takes about as much memory as this many items.
constexpr size_t kItemsForStep = 16;

// Measures the length of the union of intervals that come in order of their starts.
class Union {
 public:
  void Add(uint64_t start_ns, uint64_t end_ns) {
    length_ns_ += SaturatingSub(end_ns, std::max(start_ns, end_ns_));
    end_ns_ = std::max(end_ns_, end_ns);
  }
  uint64_t length_ns() const { return length_ns_; }

 private:
  uint64_t length_ns_ = 0;
  uint64_t end_ns_ = 0;
};

// The key is the stack and the phase of a launch.
using LineTimes = absl::btree_map<std::pair<uint32_t, pb::Phase>, uint64_t>;

void AddLongestLines(const LineTimes& lines, pb::GpuStep& sum) {
  std::vector<std::pair<LineTimes::key_type, uint64_t>> longest(lines.begin(), lines.end());
  std::ranges::stable_sort(longest, std::greater(), [](const auto& each) { return each.second; });
  for (const auto& [key, duration_ns] : longest | std::views::take(kTopLines)) {
    pb::GpuStep::Line& line = *sum.add_lines();
    line.set_stack(key.first);
    line.set_phase(key.second);
    line.set_duration_ns(duration_ns);
  }
}

using DeviceTimes = std::array<uint64_t, GpuStepAssembler::kMaxDevices>;

uint64_t DevicesWithMoreThan(uint64_t least_ns, const DeviceTimes& times) {
  uint64_t devices = 0;
  for (size_t device = 0; device < times.size(); ++device) {
    if (times[device] > least_ns) devices |= uint64_t{1} << device;
  }
  return devices;
}

}  // namespace

void GpuStepAssembler::Add(const pb::Record& record) {
  if (gone_) return;
  if (record.has_step()) AddStep(record.time_ns(), record.step());
  if (record.has_gpu_timing()) AddTiming(record.time_ns(), record.gpu_timing());
  for (const pb::GpuWork::Item& item : record.gpu_work().items()) AddItem(item);
}

void GpuStepAssembler::AddStep(uint64_t end_ns, const pb::Step& step) {
  const PhaseTimes times = ToPhaseTimes(step.phase_ns());
  uint64_t time_ns = SaturatingSub(end_ns, Total(times));
  if (was_provisional_ && !step.provisional()) finished_steps_ = 0;
  was_provisional_ = step.provisional();
  // A profiler that starts while the GPU is behind also records work that no step of its trace launched.
  if (!std::exchange(has_had_step_, true) && !by_launch_.empty() && by_launch_.top().launch_ns < time_ns)
    steps_.push_back({.number = 0, .begin_ns = 0, .end_ns = time_ns});
  steps_.push_back({finished_steps_ + 1, time_ns, end_ns, step.unfinished(), TrainingTotal(times)});
  if (!step.unfinished()) ++finished_steps_;
  for (const uint64_t packed : step.spans()) {
    const PhaseSpan span = PhaseSpan::Unpack(packed);
    spans_.push_back({time_ns, time_ns + span.duration_ns, span.phase});
    time_ns += span.duration_ns;
  }
  // A step lists no spans if it has too many, as with a long validation. Its longest phase stands for them.
  if (step.spans().empty()) {
    spans_.push_back({time_ns, end_ns, KnownPhase(std::ranges::max_element(times) - times.begin())});
  }
  SettleReadySteps();
  while (!steps_.empty() && (steps_.size() > max_waiting_ / kItemsForStep || spans_.size() > max_waiting_)) {
    SettleFirstStep(/*delivered=*/false);
  }
}

GpuStepAssembler::Kind GpuStepAssembler::KindOf(const pb::GpuWork::Item& item) {
  if (item.kind() == pb::GpuWork::HOST_COPY) return Kind::kHostCopy;
  if (item.kind() != pb::GpuWork::KERNEL) return Kind::kMemory;
  const auto [known, is_new] = kernel_kinds_.try_emplace(item.kernel(), Kind::kCompute);
  if (is_new && IsCommunicationKernel(namer_(item.kernel()))) known->second = Kind::kCommunication;
  return known->second;
}

void GpuStepAssembler::AddItem(const pb::GpuWork::Item& work) {
  const Item item{.launch_ns = work.launch_ns() != 0 ? work.launch_ns() : work.start_ns(),
                  .start_ns = work.start_ns(),
                  .end_ns = work.start_ns() + work.duration_ns(),
                  .kernel = work.kernel(),
                  .stack = static_cast<uint32_t>(work.stack()),
                  .kind = KindOf(work),
                  .follows_sync = work.follows_sync(),
                  .device = static_cast<uint8_t>(work.device() % kMaxDevices)};
  if (item.launch_ns < lost_until_ns_ || item.end_ns < item.start_ns) return;
  by_launch_.push(item);
  by_start_.push(item);
  if (by_start_.size() > max_waiting_ || by_launch_.size() > max_waiting_) DropWaitingItems();
}

void GpuStepAssembler::DropWaitingItems() {
  for (; !by_launch_.empty(); by_launch_.pop()) lost_until_ns_ = by_launch_.top().launch_ns + 1;
  by_start_ = {};
  frontier_ns_.reset();
}

void GpuStepAssembler::AddTiming(uint64_t time_ns, const pb::GpuTiming& timing) {
  const bool is_on = !windows_.empty() && windows_.back().off_ns == kStillOn;
  switch (timing.state()) {
    case pb::GpuTiming::ON:
      if (!is_on) windows_.push_back({time_ns, kStillOn});
      if (windows_.size() > max_waiting_ / kItemsForStep) windows_.pop_front();
      return;
    case pb::GpuTiming::OFF:
      if (is_on) windows_.back().off_ns = time_ns;
      return SettleReadySteps();
    case pb::GpuTiming::DELIVERED:
      delivered_ns_ = std::max(delivered_ns_, timing.until_ns());
      return SettleReadySteps();
    case pb::GpuTiming::LOST:
      if (losses_.size() < max_waiting_ / kItemsForStep)
        return losses_.push_back({timing.from_ns(), timing.until_ns()});
      losses_.back() = {std::min(losses_.back().on_ns, timing.from_ns()),
                        std::max(losses_.back().off_ns, timing.until_ns())};
      return;
    case pb::GpuTiming::GONE:
      gone_ = true;
      steps_.clear();
      spans_.clear();
      by_launch_ = {};
      by_start_ = {};
      return;
    default:
      return;
  }
}

void GpuStepAssembler::Finish() {
  // The last delivery comes before the process ends, so the unfinished step makes do with what it has.
  while (!steps_.empty())
    SettleFirstStep(steps_.front().unfinished && delivered_ns_ > steps_.front().begin_ns);
}

const GpuStepAssembler::Window* GpuStepAssembler::WindowOf(const HostStep& step) const {
  const auto later = std::ranges::partition_point(windows_, [&](const Window& window) {
    return window.on_ns < step.end_ns || window.on_ns <= step.begin_ns;
  });
  return later != windows_.begin() && later[-1].off_ns > step.begin_ns ? &later[-1] : nullptr;
}

void GpuStepAssembler::SettleReadySteps() {
  while (!steps_.empty()) {
    const Window* window = WindowOf(steps_.front());
    if (window != nullptr && delivered_ns_ < std::min(window->off_ns, steps_.front().end_ns)) return;
    SettleFirstStep(/*delivered=*/true);
  }
}

void GpuStepAssembler::SettleFirstStep(bool delivered) {
  const HostStep step = steps_.front();
  steps_.pop_front();
  const Window* window = WindowOf(step);
  const bool end_is_timed =
      delivered && window != nullptr && (window->off_ns >= step.end_ns || step.unfinished);
  const uint64_t loss_end_ns = EndOfLossIn(step);
  const bool is_complete = end_is_timed && std::max(window->on_ns, lost_until_ns_) <= step.begin_ns &&
                           loss_end_ns == 0 && !has_lost_frontier_;
  // Before the first step, a GPU has no work but that of step 0.
  const std::optional<uint64_t> began_ns = step.number == 1 ? frontier_ns_.value_or(0) : frontier_ns_;

  pb::Record record = NewRecord(process_, step.end_ns);
  pb::GpuStep& sum = *record.mutable_gpu_step();
  sum.set_step(step.number);
  const std::optional<Item> last = SumLaunches(step.unfinished ? UINT64_MAX : step.end_ns, sum);
  if (last) SumGpuTime(last->end_ns, sum);
  if (step.number == 0) {
    sum.clear_phase_ns();
    sum.clear_idle_ns();
    sum.clear_top_kernels();
  } else if (is_complete) {
    AddPace(step, began_ns, sum);
  } else {
    ++steps_since_lag_;
    training_since_lag_ns_ += step.training_ns;
    // The GPU may have caught up while the host validated or compiled, by an amount that is not known.
    if (step.training_ns < step.end_ns - step.begin_ns) ForgetLag();
  }
  if (is_complete && (last || !step.unfinished)) sink_(record);

  // If only the start of this step went untimed, the end of its work still serves as the next frontier.
  if (!is_complete) lost_until_ns_ = std::max(lost_until_ns_, step.end_ns);
  const bool knows_end = end_is_timed && (last ? last->launch_ns >= loss_end_ns : is_complete);
  if (!knows_end) frontier_ns_.reset();
  has_lost_frontier_ = end_is_timed && !knows_end && (loss_end_ns != 0 || has_lost_frontier_);
  while (!windows_.empty() && windows_.front().off_ns <= step.end_ns) windows_.pop_front();
  // Idle time since the frontier is still to be split by phase.
  const uint64_t needed_ns = std::min(step.end_ns, frontier_ns_.value_or(step.end_ns));
  while (!spans_.empty() && (spans_.front().end_ns <= needed_ns || spans_.size() > max_waiting_)) {
    spans_.pop_front();
  }
}

uint64_t GpuStepAssembler::EndOfLossIn(const HostStep& step) {
  std::erase_if(losses_, [&](const Window& loss) { return loss.off_ns <= step.begin_ns; });
  uint64_t end_ns = 0;
  for (const Window& loss : losses_) {
    if (loss.on_ns < step.end_ns) end_ns = std::max(end_ns, loss.off_ns);
  }
  return end_ns;
}

// The GPU's lag is known only where a step is timed. Between two such steps, it has gained what the host has
// not yet paid for.
void GpuStepAssembler::AddPace(const HostStep& step, std::optional<uint64_t> began_ns, pb::GpuStep& sum) {
  sum.set_lag_ns(SaturatingSub(frontier_ns_.value_or(0), step.end_ns));
  std::optional<uint64_t> lag_before_ns = std::exchange(lag_ns_, sum.lag_ns());
  if (!lag_before_ns) {
    steps_since_lag_ = training_since_lag_ns_ = 0;
    if (!began_ns) return;
    lag_before_ns = SaturatingSub(*began_ns, step.begin_ns);
  }
  PhaseTimes times = ToPhaseTimes(sum.phase_ns());
  AddTimes(times, ToPhaseTimes(sum.idle_ns()));
  const uint64_t host_ns = std::exchange(training_since_lag_ns_, 0) + step.end_ns - step.begin_ns;
  sum.set_paced_ns(
      SaturatingSub(host_ns + sum.lag_ns(), *lag_before_ns + Total(times) - TrainingTotal(times)));
  sum.set_paced_steps(std::exchange(steps_since_lag_, 0) + 1);
}

std::optional<GpuStepAssembler::Item> GpuStepAssembler::SumLaunches(uint64_t launched_until_ns,
                                                                    pb::GpuStep& sum) {
  std::optional<Item> last;
  PhaseTimes phase_ns{};
  PhaseTimes host_copy_ns{};
  absl::btree_map<std::pair<uint32_t, pb::Phase>, pb::KernelTotal> totals;
  LineTimes lines;
  DeviceTimes device_ns{};
  for (; !by_launch_.empty() && by_launch_.top().launch_ns < launched_until_ns; by_launch_.pop()) {
    const Item& item = by_launch_.top();
    const pb::Phase phase = PhaseAt(item.launch_ns);
    const uint64_t duration_ns = item.end_ns - item.start_ns;
    if (!last || item.end_ns >= last->end_ns) last = item;
    device_ns[item.device] += duration_ns;
    if (item.kind != Kind::kCommunication) phase_ns[phase] += duration_ns;
    if (item.kind == Kind::kHostCopy) {
      host_copy_ns[phase] += duration_ns;
      continue;
    }
    if (item.kind != Kind::kCommunication && item.stack != 0) lines[{item.stack, phase}] += duration_ns;
    if (item.kind == Kind::kMemory) continue;
    sum.set_kernels(sum.kernels() + 1);
    pb::KernelTotal& total = totals[{item.kernel, phase}];
    total.set_kernel(item.kernel);
    total.set_phase(phase);
    total.set_count(total.count() + 1);
    total.set_duration_ns(total.duration_ns() + duration_ns);
  }
  sum.mutable_phase_ns()->Add(phase_ns.begin(), phase_ns.end());
  if (Total(host_copy_ns) > 0) sum.mutable_host_copy_ns()->Add(host_copy_ns.begin(), host_copy_ns.end());
  AddLongestLines(lines, sum);
  // A device with less than a fiftieth of the busiest one's work cannot change a step's figures.
  sum.set_devices(DevicesWithMoreThan(std::ranges::max(device_ns) / 50, device_ns));
  sum.set_used_devices(DevicesWithMoreThan(0, device_ns));
  std::vector<const pb::KernelTotal*> longest;
  for (const auto& [key, total] : totals) longest.push_back(&total);
  std::ranges::stable_sort(longest, std::greater(), &pb::KernelTotal::duration_ns);
  for (const pb::KernelTotal* total : longest | std::views::take(kTopKernels))
    *sum.add_top_kernels() = *total;
  return last;
}

void GpuStepAssembler::SumGpuTime(uint64_t until_ns, pb::GpuStep& sum) {
  const uint64_t from_ns = frontier_ns_.value_or(by_start_.empty() ? until_ns : by_start_.top().start_ns);
  until_ns = std::max(until_ns, from_ns);
  Union busy, on_device, kernels, compute, communication;
  PhaseTimes idle_ns{};
  std::vector<Item> still_running;  // Later steps launched these, on other streams.
  uint64_t busy_until_ns = from_ns;
  while (!by_start_.empty() && by_start_.top().start_ns <= until_ns) {
    const Item item = by_start_.top();
    by_start_.pop();
    if (item.end_ns > until_ns) still_running.push_back(item);
    if (item.start_ns > busy_until_ns) {
      const PhaseTimes gap = SplitIdle(busy_until_ns, item);
      AddTimes(idle_ns, gap);
      // A wait for a batch is the loader's doing, whatever came before it.
      if (item.follows_sync)
        sum.set_idle_after_sync_ns(sum.idle_after_sync_ns() + Total(gap) - gap[pb::PHASE_DATA]);
    }
    const uint64_t start_ns = std::max(item.start_ns, from_ns);
    const uint64_t end_ns = std::min(item.end_ns, until_ns);
    busy_until_ns = std::max(busy_until_ns, end_ns);
    busy.Add(start_ns, end_ns);
    if (item.kind == Kind::kHostCopy) continue;
    on_device.Add(start_ns, end_ns);
    if (item.kind == Kind::kMemory) continue;
    kernels.Add(start_ns, end_ns);
    if (item.kind == Kind::kCompute) compute.Add(start_ns, end_ns);
    if (item.kind == Kind::kCommunication) communication.Add(start_ns, end_ns);
  }
  for (const Item& item : still_running) by_start_.push(item);
  frontier_ns_ = until_ns;
  sum.set_span_ns(until_ns - from_ns);
  sum.set_busy_ns(busy.length_ns());
  sum.set_exposed_copy_ns(busy.length_ns() - on_device.length_ns());
  sum.set_comm_ns(communication.length_ns());
  sum.set_exposed_comm_ns(kernels.length_ns() - compute.length_ns());
  sum.mutable_idle_ns()->Add(idle_ns.begin(), idle_ns.end());
}

PhaseTimes GpuStepAssembler::SplitIdle(uint64_t begin_ns, const Item& next) const {
  PhaseTimes times{};
  uint64_t left_ns = next.start_ns - begin_ns;
  for (auto span = std::ranges::upper_bound(spans_, begin_ns, {}, &HostSpan::end_ns);
       span != spans_.end() && span->begin_ns < next.start_ns; ++span) {
    const uint64_t overlap_ns =
        SaturatingSub(std::min(span->end_ns, next.start_ns), std::max(span->begin_ns, begin_ns));
    times[span->phase] += std::min(overlap_ns, left_ns);
    left_ns = SaturatingSub(left_ns, overlap_ns);
  }
  // No span covers what is left, because the host had gone on to a step that has not ended. The work was
  // queued by then, so the gap goes to the phase that launched it.
  times[PhaseAt(next.launch_ns)] += left_ns;
  return times;
}

pb::Phase GpuStepAssembler::PhaseAt(uint64_t time_ns) const {
  const auto span = std::ranges::upper_bound(spans_, time_ns, {}, &HostSpan::end_ns);
  return span != spans_.end() && span->begin_ns <= time_ns ? span->phase : pb::PHASE_OTHER;
}

}  // namespace stallwatch
