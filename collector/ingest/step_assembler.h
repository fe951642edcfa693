// Cuts one process's boundaries into steps.
//
// A step ends with an update by the leading optimizer. Where it is not yet clear whether something ended a
// step (a backward pass before any update, another optimizer, compiled code after backward), the time up to
// it waits as a candidate, and later events confirm it or merge it into the next step.
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <optional>
#include <span>

#include "collector/ingest/phase_splitter.h"
#include "collector/ingest/record_sink.h"

namespace stallwatch {

class StepAssembler {
 public:
  StepAssembler(uint32_t process, uint64_t start_ns, RecordSink sink)
      : process_(process), sink_(std::move(sink)), splitter_(start_ns) {}

  void AddBoundary(uint64_t time_ns, const pb::Boundary& boundary);
  // Passed on once it is known to feed training and not validation.
  void AddLoader(const pb::Loader& loader) { unsettled_loader_ = loader; }
  // Writes what is left, the last of it as an unfinished step.
  // `totals` are the process's own, by counter, and so include the calls after its last boundary.
  void Finish(uint64_t time_ns, bool clean, std::span<const uint64_t> totals = {});

  PhaseSplitter& splitter() { return splitter_; }
  // Whether it has begun a backward pass or an update.
  bool trains() const { return trains_; }
  uint64_t last_boundary_ns() const { return last_boundary_ns_; }

 private:
  enum class Ending { kBackward, kOptimizer, kCompiled };

  struct Candidate {
    Ending ending;
    uint64_t optimizer;
    StepTotals totals;
  };

  void OnBackwardBegin(uint64_t time_ns);
  void OnBackwardEnd(bool has_optimizer);
  void OnOptimizerEnd(uint64_t optimizer);
  void OnCompiledEnd();
  bool HasCompiledCandidate() const;
  void Update(bool skipped = false);
  void Propose(Ending ending, uint64_t optimizer = 0);
  void ConfirmEach(Ending ending);
  // Merges the first `count` candidates into one step.
  void Confirm(size_t count, bool unfinished = false);

  uint32_t process_;
  RecordSink sink_;
  PhaseSplitter splitter_;
  std::deque<Candidate> candidates_;
  std::optional<uint64_t> leading_optimizer_;
  std::optional<pb::Loader> unsettled_loader_;
  std::string written_loader_;
  std::array<uint64_t, wire::kCounterEnd> counted_{};
  uint64_t last_boundary_ns_ = 0;
  bool trains_ = false;
  bool update_due_ = false;
  bool backward_since_optimizer_ = false;
  bool has_updated_ = false;
  bool updates_eagerly_ = false;
  bool steps_by_backward_ = false;
  bool next_starts_training_ = true;
};

}  // namespace stallwatch
