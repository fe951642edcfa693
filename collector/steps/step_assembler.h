// Cuts one process's boundaries into steps.
//
// A step ends with an update by the leading optimizer. Where it is not yet clear whether something ended a
// step (a backward pass, another optimizer, compiled code after backward), the time up to it waits as a
// candidate, and later events confirm it or merge it into the next step. A backward pass is a step where the
// job has no optimizer, or where the weights change without one.
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <optional>
#include <span>

#include "collector/base/record_sink.h"
#include "collector/steps/phase_splitter.h"
#include "collector/steps/step_candidates.h"

namespace stallwatch {

class StepAssembler {
 public:
  StepAssembler(uint32_t process, uint64_t start_ns, RecordSink sink)
      : process_(process), sink_(std::move(sink)), splitter_(start_ns) {}

  void AddBoundary(uint64_t time_ns, const pb::Boundary& boundary);
  // Passed on once it is known to feed training and not validation.
  void AddLoader(const pb::Loader& loader) { unsettled_loader_ = loader; }
  void AddModuleCall(const pb::ModuleCall& call);
  // The boundaries that follow are another thread's, whose steps `leader` ends if that is known.
  void ChangeThread(std::optional<uint64_t> leader);
  // From now on, backward passes are not taken for steps merely because no update has come.
  void ExpectUpdates() { has_updated_ = true; }
  // Writes what is left, the last of it as an unfinished step.
  // `totals` are the process's own, by counter, and so include the calls after its last boundary.
  void Finish(uint64_t time_ns, bool clean, std::span<const uint64_t> totals = {});

  PhaseSplitter& splitter() { return splitter_; }
  const PhaseSplitter& splitter() const { return splitter_; }
  // Whether it has begun a backward pass or an update.
  bool trains() const { return trains_; }
  // Whether a backward pass has begun since the last optimizer.
  bool awaits_update() const { return backward_since_optimizer_; }
  uint64_t last_boundary_ns() const { return last_boundary_ns_; }

  std::optional<uint64_t> leading_optimizer() const { return leading_optimizer_; }
  // Whether it has counted steps whose updates could not be seen.
  bool has_assumed_updates() const { return has_assumed_updates_; }

 private:
  using Ending = StepCandidate::Ending;

  void OnBackwardBegin(uint32_t flags);
  void OnWeightsCompared(uint32_t flags);
  void OnBackwardEnd(uint32_t flags);
  void OnOptimizerEnd(uint64_t optimizer);
  void OnCompiledEnd();
  bool HasCompiledCandidate() const;
  void Update(bool skipped = false);
  void Propose(Ending ending, uint64_t optimizer = 0);
  size_t CountCandidates(Ending ending) const;
  void ConfirmEach(Ending ending);
  // Merges the first `count` candidates into one step.
  void Confirm(size_t count, bool unfinished = false);
  void WriteLoader(const pb::Loader& loader, uint64_t time_ns);

  uint32_t process_;
  RecordSink sink_;
  PhaseSplitter splitter_;
  std::deque<StepCandidate> candidates_;
  BackwardValidation validation_;
  std::optional<uint64_t> leading_optimizer_;
  std::optional<uint64_t> earlier_threads_leader_;
  uint64_t steps_on_thread_ = 0;
  std::optional<pb::Loader> unsettled_loader_;
  std::optional<pb::Loader> loader_of_pass_;
  std::string written_loader_;
  std::array<uint64_t, wire::kCounterEnd> counted_{};
  uint64_t last_boundary_ns_ = 0;
  bool trains_ = false;
  bool update_due_ = false;
  bool backward_since_optimizer_ = false;
  bool has_updated_ = false;
  bool updates_eagerly_ = false;
  bool steps_by_backward_ = false;
  bool updates_by_hand_ = false;
  bool has_assumed_updates_ = false;
  bool has_stepped_since_look_ = false;
  bool has_seen_training_mode_ = false;
  bool has_seen_eval_mode_ = false;  // since the last candidate
  bool next_starts_training_ = true;
};

}  // namespace stallwatch
