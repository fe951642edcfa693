#include "collector/steps/work_assembler.h"

#include <algorithm>
#include <utility>

#include "collector/base/phases.h"
#include "proto/wire.h"

namespace stallwatch {
namespace {

constexpr size_t kMaxWaitingProfiles = 3;
// The shim's tables fill far fewer parts than this.
constexpr uint32_t kMaxPartsOfProfile = 64;

}  // namespace

void WorkAssembler::Add(const pb::Record& record) {
  if (record.has_work()) AddPart(record);
  if (record.has_step()) AddStep(record.time_ns(), record.step());
  if (record.has_gpu_timing()) AddTiming(record.time_ns(), record.gpu_timing());
  for (const pb::GpuWork::Item& item : record.gpu_work().items()) {
    const bool has_room = kernel_ns_.size() < (kMaxWaitingProfiles + 1) * wire::kMaxWorkCalls;
    if (item.call() != 0 && item.kind() != pb::GpuWork::HOST_COPY && !communicates_(item.kernel()) &&
        has_room)
      kernel_ns_[item.call()] += item.duration_ns();
  }
  WriteThoseReady();
}

void WorkAssembler::AddPart(const pb::Record& part) {
  if (part.work().part() == 0) {
    parts_.Clear();
    next_part_ = 0;
  }
  if (part.work().part() != next_part_ || next_part_ == kMaxPartsOfProfile) return;
  ++next_part_;
  parts_.MergeFrom(part.work());
  if (parts_.duration_ns() == 0) return;
  parts_.clear_part();
  Waiting& waiting = waiting_.emplace_back(Waiting{NewRecord(part.process(), part.time_ns())});
  *waiting.record.mutable_work() = std::exchange(parts_, {});
  waiting.awaits_kernels = timing_on_ns_ && *timing_on_ns_ <= waiting.BeginNs();
  if (waiting_.size() > kMaxWaitingProfiles) WriteFirst();
}

void WorkAssembler::AddStep(uint64_t end_ns, const pb::Step& step) {
  const PhaseTimes times = ToPhaseTimes(step.phase_ns());
  const bool has_other_calls = times[pb::PHASE_EVAL] + times[pb::PHASE_ROLLOUT] > 0;
  const bool compiles = times[pb::PHASE_COMPILE] > 0;
  // A step that begins after a profile has ended says nothing of it.
  for (Waiting& waiting : waiting_) {
    if (stepped_ns_ >= waiting.record.time_ns()) continue;
    waiting.compiles |= compiles || compiled_ns_ > waiting.BeginNs();
    if (has_other_calls || other_calls_ns_ > waiting.BeginNs())
      waiting.record.mutable_work()->set_holds_other_calls(true);
  }
  stepped_ns_ = end_ns;
  if (has_other_calls) other_calls_ns_ = end_ns;
  if (compiles) compiled_ns_ = end_ns;
}

void WorkAssembler::AddTiming(uint64_t time_ns, const pb::GpuTiming& timing) {
  if (timing.state() == pb::GpuTiming::ON && timing_off_ns_ != UINT64_MAX) {
    timing_on_ns_ = time_ns;
    timing_off_ns_ = UINT64_MAX;
  }
  if (timing.state() == pb::GpuTiming::OFF) timing_off_ns_ = std::min(timing_off_ns_, time_ns);
  if (timing.state() == pb::GpuTiming::DELIVERED) delivered_ns_ = std::max(delivered_ns_, timing.until_ns());
  if (timing.state() == pb::GpuTiming::LOST) lost_until_ns_ = std::max(lost_until_ns_, timing.until_ns());
  if (timing.state() == pb::GpuTiming::GONE) lost_until_ns_ = UINT64_MAX;
}

void WorkAssembler::WriteThoseReady() {
  for (Waiting& waiting : waiting_) {
    if (timing_off_ns_ < waiting.record.time_ns() || lost_until_ns_ > waiting.BeginNs())
      waiting.awaits_kernels = false;
  }
  while (!waiting_.empty()) {
    const uint64_t end_ns = waiting_.front().record.time_ns();
    if (stepped_ns_ < end_ns || (waiting_.front().awaits_kernels && delivered_ns_ < end_ns)) return;
    WriteFirst();
  }
}

void WorkAssembler::WriteFirst() {
  Waiting waiting = std::move(waiting_.front());
  waiting_.pop_front();
  pb::Work& work = *waiting.record.mutable_work();
  const bool is_timed = waiting.awaits_kernels && delivered_ns_ >= waiting.record.time_ns();
  for (int index = 0; is_timed && index < work.calls_size(); ++index) {
    const auto found = kernel_ns_.find(wire::IdOfWorkCall(work.number(), index + 1));
    if (found == kernel_ns_.end()) continue;
    work.mutable_calls(index)->set_kernel_ns(found->second);
    work.set_has_kernel_times(true);
  }
  const uint32_t next_id = wire::IdOfWorkCall(work.number() + 1, 1);
  absl::erase_if(kernel_ns_, [&](const auto& entry) { return entry.first < next_id; });
  // The compiler runs operators of its own, on tensors that have no elements. A validation before the first
  // step is profiled in case no training follows.
  const bool is_of_validation = work.backward_passes() == 0 && work.holds_other_calls();
  if (!waiting.compiles && !is_of_validation) sink_(waiting.record);
}

void WorkAssembler::Finish() {
  while (!waiting_.empty()) WriteFirst();
}

}  // namespace stallwatch
