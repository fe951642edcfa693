// Gives samples, waits and GPU calls the phase that their span is settled as.
//
// A process's raw records come in the order of time, so each belongs to the span that is open when it comes,
// whichever thread wrote it. The record waits here until that span is settled. Its line is then charged to
// the same phase as its time: a teacher's to forward, and that of validation's loader to eval.
//
// The hazard is a span that is settled late or never, as in a long validation or a hang. A record therefore
// waits until the second pulse after it at most, and then takes the splitter's best guess. So that a kill
// does not lose the records that wait, each save of the trace ends with drafts of them.
#pragma once

#include <absl/container/btree_map.h>
#include <absl/functional/function_ref.h>

#include <cstdint>
#include <deque>
#include <tuple>

#include "collector/base/record_sink.h"
#include "collector/steps/phase_splitter.h"

namespace stallwatch {

class SpanRecords {
 public:
  SpanRecords(const PhaseSplitter& splitter, RecordSink sink) : splitter_(splitter), sink_(std::move(sink)) {}

  // Takes a Sample, a Wait or a GpuCall. A worker's sample goes to the SpanRecords of its rank.
  void Add(const pb::Record& raw);
  void OnSettled(uint64_t span, pb::Phase phase);

  // Each of these gives up waiting for some of the records.
  void GuessThoseBefore(uint64_t time_ns);
  void GuessThoseOf(uint32_t process);
  void GuessAll();

  // Passes on the waits and GPU calls that have got their phase since the last call. Equal ones are summed,
  // which keeps a trace small. Samples are passed on one by one, as soon as they have a phase.
  void WriteSums(uint32_t process, uint64_t time_ns);
  // Passes a copy of all that is held to `sink`, with guessed phases. The records themselves go on waiting.
  void WriteDrafts(uint32_t process, uint64_t time_ns, const RecordSink& sink) const;
  void Clear();

 private:
  struct Waiting {
    uint64_t span;
    pb::Record record;
  };
  // The key holds the kind of record, the kind of wait or call, the phase and the stack.
  using SumKey = std::tuple<int, int, pb::Phase, uint64_t>;

  void GuessIf(absl::FunctionRef<bool(const pb::Record&)> is_due);
  void Label(pb::Record& record, pb::Phase phase);

  const PhaseSplitter& splitter_;
  RecordSink sink_;
  std::deque<Waiting> waiting_;
  absl::btree_map<SumKey, pb::Record> sums_;
};

}  // namespace stallwatch
