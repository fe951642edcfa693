// Writes the trace of a made-up GPU job of any length, with the records and rates of a real one.
//
// usage: synthetic_trace FILE STEPS [RANKS [STEP_MS]]
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>

#include <iostream>
#include <random>

#include "collector/base/record_sink.h"
#include "collector/steps/step_totals.h"
#include "collector/trace/trace_writer.h"

namespace stallwatch {
namespace {

// As in collector/live.
constexpr uint64_t kSampleNs = 50 * kMillisecond;
constexpr uint64_t kSamplesInPulse = 10;
constexpr uint64_t kSamplesInFlush = 40;
constexpr uint32_t kStacks = 200;
constexpr std::pair<pb::Phase, double> kShares[] = {{pb::PHASE_OTHER, 0.02},   {pb::PHASE_DATA, 0.03},
                                                    {pb::PHASE_OTHER, 0.01},   {pb::PHASE_OPTIMIZER, 0.01},
                                                    {pb::PHASE_FORWARD, 0.30}, {pb::PHASE_BACKWARD, 0.53},
                                                    {pb::PHASE_OTHER, 0.01},   {pb::PHASE_OPTIMIZER, 0.09}};

class Job {
 public:
  Job(uint32_t ranks, uint64_t step_ns) : ranks_(ranks), step_ns_(step_ns) {}

  absl::Status Write(const std::string& path, uint64_t steps) {
    Define();
    absl::Status status = writer_.Open(path);
    uint64_t samples = 0;
    for (uint64_t step = 1; step <= steps && status.ok(); ++step) {
      const uint64_t duration_ns = step_ns_ * Jitter();
      for (now_ns_ += duration_ns; (samples + 1) * kSampleNs <= now_ns_;) {
        AddSamples(++samples);
        if (samples % kSamplesInFlush == 0) status.Update(writer_.Flush());
      }
      for (uint32_t process = 1; process <= ranks_; ++process) AddStep(process, step, duration_ns);
    }
    for (uint32_t process = 1; process <= ranks_; ++process) {
      pb::Record record = NewRecord(process, now_ns_);
      record.mutable_exit()->set_clean(true);
      writer_.Add(record);
    }
    status.Update(writer_.Flush());
    return status;
  }

 private:
  double Jitter() { return std::uniform_real_distribution(0.95, 1.05)(random_); }

  void Define() {
    pb::Record record;
    record.mutable_run()->set_stallwatch_version(STALLWATCH_VERSION);
    record.mutable_run()->set_has_findings(true);
    writer_.Add(record);
    for (uint32_t id = 1; id <= kStacks; ++id) {
      pb::Stack stack;
      stack.set_id(id);
      pb::Frame& frame = *stack.add_frames();
      frame.set_file("model.py");
      frame.set_line(id);
      frame.set_function(absl::StrCat("layer_", id));
      frame.set_source("x = self.norm(x + self.attention(x))");
      for (uint32_t caller = id; caller > 0; caller /= 2) stack.add_frame_indexes(caller - 1);
      *record.mutable_stack() = stack;
      writer_.Add(record);
    }
    for (uint32_t rank = 0; rank < ranks_; ++rank) {
      record.set_process(rank + 1);
      record.mutable_process_info()->set_rank(rank);
      record.mutable_process_info()->set_world_size(ranks_);
      writer_.Add(record);
    }
  }

  void AddStep(uint32_t process, uint64_t number, uint64_t duration_ns) {
    StepTotals totals{.batches = 1, .forward_passes = 1, .backward_passes = 1};
    for (const auto& [phase, share] : kShares) {
      const auto span_ns = static_cast<uint64_t>(duration_ns * share * Jitter());
      totals.AddSpan({phase, span_ns});
      totals.phase_ns[phase] += span_ns;
      totals.counts[{phase, pb::COUNTER_LAUNCHES}] += static_cast<uint64_t>(share * 500);
    }
    totals.counts[{pb::PHASE_DATA, pb::WAIT_LOCK}] = totals.phase_ns[pb::PHASE_DATA] / 2;
    totals.counts[{pb::PHASE_OTHER, pb::WAIT_GPU}] = totals.phase_ns[pb::PHASE_OTHER] / 2;
    totals.counts[{pb::PHASE_OTHER, pb::COUNTER_SYNCS}] = 1;
    totals.counts[{pb::PHASE_OTHER, pb::COUNTER_BYTES_TO_DEVICE}] = 1 << 20;
    pb::Record record = NewRecord(process, now_ns_);
    *record.mutable_step() = totals.ToStep();
    record.mutable_step()->set_starts_training(number == 1);
    writer_.Add(record);
  }

  void AddSamples(uint64_t count) {
    for (uint32_t process = 1; process <= ranks_; ++process) {
      pb::Record record = NewRecord(process, count * kSampleNs - random_() % kMillisecond);
      pb::Sample& sample = *record.mutable_sample();
      sample.set_stack(1 + random_() % kStacks);
      sample.set_phase(sample.stack() % 3 == 0 ? pb::PHASE_FORWARD : pb::PHASE_BACKWARD);
      sample.set_weight_us(Jitter() * kSampleNs / kMicrosecond);
      writer_.Add(record);
      if (count % kSamplesInPulse != 0) continue;
      pb::Pulse& pulse = *record.mutable_pulse();
      pulse.set_last_boundary_ns(record.time_ns() - random_() % kMillisecond);
      pulse.set_cpu_ns(kSamplesInPulse * kSampleNs * Jitter());
      pulse.set_memory_mib(3000 * Jitter());
      writer_.Add(record);
    }
    pb::Record checkup = NewRecord(0, count * kSampleNs);
    checkup.mutable_checkup();
    if (count % kSamplesInPulse == 0) writer_.Add(checkup);
  }

  uint32_t ranks_;
  uint64_t step_ns_;
  uint64_t now_ns_ = 0;
  std::mt19937_64 random_;
  TraceWriter writer_;
};

}  // namespace
}  // namespace stallwatch

int main(int count, char** words) {
  uint64_t steps = 0;
  uint32_t ranks = 1;
  double step_ms = 100;
  if (count < 3 || count > 5 || !absl::SimpleAtoi(words[2], &steps) ||
      (count > 3 && !absl::SimpleAtoi(words[3], &ranks)) ||
      (count > 4 && !absl::SimpleAtod(words[4], &step_ms))) {
    std::cerr << "usage: synthetic_trace FILE STEPS [RANKS [STEP_MS]]\n";
    return 2;
  }
  const absl::Status status =
      stallwatch::Job(ranks, step_ms * stallwatch::kMillisecond).Write(words[1], steps);
  if (!status.ok()) std::cerr << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
