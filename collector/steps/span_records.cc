#include "collector/steps/span_records.h"

#include <algorithm>

namespace stallwatch {
namespace {

// A thread writes at most 5,000 GPU calls of a kind in a second, so pulses rarely leave this many waiting.
constexpr size_t kMaxWaitingRecords = 1 << 14;

}  // namespace

void SpanRecords::Add(const pb::Record& raw) {
  if (waiting_.size() >= kMaxWaitingRecords) GuessAll();
  waiting_.push_back({splitter_.open_span(), raw});
}

void SpanRecords::OnSettled(uint64_t span, pb::Phase phase) {
  while (!waiting_.empty() && waiting_.front().span == span) {
    Label(waiting_.front().record, phase);
    waiting_.pop_front();
  }
}

void SpanRecords::GuessIf(absl::FunctionRef<bool(const pb::Record&)> is_due) {
  if (std::ranges::none_of(waiting_, is_due, &Waiting::record)) return;
  const PhaseGuesses guesses = splitter_.GuessPhases();
  std::deque<Waiting> left;
  for (Waiting& waiting : waiting_) {
    if (is_due(waiting.record)) {
      Label(waiting.record, guesses.Of(waiting.span));
    } else {
      left.push_back(std::move(waiting));
    }
  }
  waiting_ = std::move(left);
}

void SpanRecords::GuessThoseBefore(uint64_t time_ns) {
  GuessIf([&](const pb::Record& record) { return record.time_ns() < time_ns; });
}

void SpanRecords::GuessThoseOf(uint32_t process) {
  GuessIf([&](const pb::Record& record) { return record.process() == process; });
}

void SpanRecords::GuessAll() {
  GuessIf([](const pb::Record&) { return true; });
}

void SpanRecords::Label(pb::Record& record, pb::Phase phase) {
  if (record.has_sample()) {
    record.mutable_sample()->set_phase(phase);
    sink_(record);
  } else if (record.has_wait()) {
    const pb::Wait& wait = record.wait();
    pb::Wait& sum = *sums_[{pb::Record::kWait, wait.kind(), phase, wait.stack()}].mutable_wait();
    sum.set_kind(wait.kind());
    sum.set_stack(wait.stack());
    sum.set_phase(phase);
    sum.set_duration_ns(sum.duration_ns() + wait.duration_ns());
    sum.set_count(sum.count() + 1);
  } else {
    const pb::GpuCall& call = record.gpu_call();
    pb::GpuCall& sum = *sums_[{pb::Record::kGpuCall, call.kind(), phase, call.stack()}].mutable_gpu_call();
    sum.set_kind(call.kind());
    sum.set_stack(call.stack());
    sum.set_phase(phase);
    sum.set_count(sum.count() + call.count());
    sum.set_bytes(sum.bytes() + call.bytes());
  }
}

void SpanRecords::WriteSums(uint32_t process, uint64_t time_ns) {
  for (auto& [key, record] : sums_) {
    record.set_process(process);
    record.set_time_ns(time_ns);
    sink_(record);
  }
  sums_.clear();
}

void SpanRecords::WriteDrafts(uint32_t process, uint64_t time_ns, const RecordSink& sink) const {
  SpanRecords copy = *this;
  copy.sink_ = sink;
  copy.GuessAll();
  copy.WriteSums(process, time_ns);
}

void SpanRecords::Clear() {
  waiting_.clear();
  sums_.clear();
}

}  // namespace stallwatch
