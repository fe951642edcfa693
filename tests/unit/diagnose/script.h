// Writes the records of a made-up run into an analysis, with a pulse and a checkup twice a second.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "collector/base/record_sink.h"
#include "collector/diagnose/analysis.h"

namespace stallwatch {

class Script {
 public:
  using Milliseconds = std::map<pb::Phase, uint64_t>;

  // The run begins with its start-up done. Each phase is spent at the line of train.py with its number.
  explicit Script(const Thresholds& thresholds = {}) {
    *Next().mutable_run()->mutable_thresholds() = thresholds.ToRecord();
    Next().mutable_process_info()->set_cores(4);
    for (int line = 0; line < kPhaseCount; ++line) {
      pb::Stack& stack = *Next().mutable_stack();
      stack.set_id(line + 1);
      stack.add_frame_indexes(line);
      pb::Frame& frame = *stack.add_frames();
      frame.set_file("train.py");
      frame.set_line(line);
    }
    Steps(1, {{pb::PHASE_OTHER, 3000}});
  }

  // Returns a record to fill in, which is added to the analysis when the next one is asked for.
  pb::Record& Next() {
    Flush();
    return record_ = NewRecord(1, now_ns_);
  }

  void Steps(int steps, const Milliseconds& phases) {
    for (; steps > 0; --steps) {
      PhaseTimes times{};
      for (const auto& [phase, milliseconds] : phases) {
        pulse.set_last_boundary_ns(now_ns_);
        pb::Sample& sample = *Next().mutable_sample();
        sample.set_stack(phase + 1);
        sample.set_phase(phase);
        sample.set_in_operator(in_operator);
        sample.set_weight_us(milliseconds * 1000);
        Pass(times[phase] = milliseconds * kMillisecond, /*computing=*/true);
      }
      pb::Step& step = *Next().mutable_step();
      step.mutable_phase_ns()->Add(times.begin(), times.end());
      step.set_forward_passes(1);
      step.set_backward_passes(backward_passes);
      for (const auto& [phase, milliseconds] : phases) {
        if (!launches) break;
        pb::Count& count = *step.add_counts();
        count.set_counter(pb::COUNTER_LAUNCHES);
        count.set_phase(phase);
        count.set_value(launches_in_phase.value_or(milliseconds));
      }
      step.set_starts_training(steps_++ == 0);
    }
  }

  void Pass(uint64_t duration_ns, bool computing) {
    constexpr uint64_t kInterval = 500 * kMillisecond;
    const uint64_t end_ns = now_ns_ + duration_ns;
    while ((now_ns_ = (now_ns_ / kInterval + 1) * kInterval) <= end_ns) {
      pulse.set_cpu_ns(computing ? kInterval : 0);
      *Next().mutable_pulse() = pulse;
      Next().mutable_checkup();
    }
    now_ns_ = end_ns;
  }

  // Returns "warning[id]", "worse[id]" or "ended[id]" for each alert since the last call.
  std::vector<std::string> Alerts() {
    Flush();
    std::vector<std::string> alerts;
    for (const auto& [change, finding] : analysis_.TakeNotices()) {
      const std::string label(change == Notice::kBegan   ? SeverityName(finding.severity)
                              : change == Notice::kEnded ? "ended"
                                                         : "worse");
      alerts.push_back(label + "[" + finding.id + "]");
    }
    return alerts;
  }

  std::vector<Finding> Findings() {
    Flush();
    analysis_.Finish();
    return analysis_.Findings();
  }

  RankView View() {
    Flush();
    return {analysis_.timeline(), *analysis_.timeline().ranks().front()};
  }

  pb::Pulse pulse;                                    // what the pulses say
  pb::InOperator in_operator = pb::OPERATOR_UNKNOWN;  // what the samples say
  uint32_t backward_passes = 1;
  bool launches = false;                      // one kernel in each millisecond
  std::optional<uint64_t> launches_in_phase;  // With this, each phase has that many instead.

 private:
  void Flush() {
    if (record_.body_case() != pb::Record::BODY_NOT_SET) analysis_.Add(std::exchange(record_, {}));
  }

  Analysis analysis_;
  pb::Record record_;
  uint64_t now_ns_ = kSecond;
  uint64_t steps_ = 0;
};

}  // namespace stallwatch
