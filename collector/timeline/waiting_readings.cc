#include "collector/timeline/waiting_readings.h"

namespace stallwatch {
namespace {

// This keeps memory flat in a step that never ends. Further readings join the last one.
constexpr size_t kMaxWaitingReadings = 64;

}  // namespace

void WaitingReadings::Add(uint64_t time_ns, uint32_t percent) {
  if (waiting_.size() < kMaxWaitingReadings) waiting_.push_back({time_ns});
  waiting_.back().readings.Add({1, percent, percent});
}

Usage WaitingReadings::TakeFor(uint64_t end_ns, const pb::Step& step) {
  if (ToPhaseTimes(step.phase_ns())[pb::PHASE_EVAL] > 0) validated_ns_ = end_ns;
  Usage usage;
  for (; !waiting_.empty() && waiting_.front().time_ns <= end_ns; waiting_.pop_front()) {
    const auto& [time_ns, readings] = waiting_.front();
    usage.gpu.Add(readings);
    if (time_ns >= validated_ns_ + kLongestReadingNs) usage.gpu_in_training.Add(readings);
  }
  return usage;
}

}  // namespace stallwatch
