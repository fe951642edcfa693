// Cuts one thread's boundaries into steps.
//
// A step is one update of the weights. In the plain case it ends when the optimizer does, but much else can
// end one, and whether it did often shows only later. The time up to each such event is therefore *proposed*
// as a candidate, and waits. *Confirming* a candidate writes it, with all those before it, as one Step.
//
//   The end of                     ends a step
//   the leading optimizer          at once. The first optimizer to update leads.
//   a GradScaler's update          at once, if it skipped the optimizer.
//   a CUDA graph's replay          at once, if the graph holds a whole step.
//   another optimizer              if it updates again while the leader rests. It then leads.
//   compiled code after backward   if it proves to be an optimizer: gradients are cleared, or the weights
//                                  have changed, or the next backward pass begins and no eager optimizer
//                                  is in use.
//   a backward pass                if the job has no optimizer, or the weights change without one.
//   a batch, or a pass by          if the job has gone on for a while with nothing else. Such steps are
//   `torch.func`                   provisional, since the job may yet train.
//
// A candidate that is never confirmed by itself is part of the next step, as with gradient accumulation. The
// hazard is on both sides: confirming too soon makes steps of micro-batches, and waiting for ever makes a job
// that updates by hand look as if it never steps. The limits in step_assembler.cc bound the wait.
#pragma once

#include <absl/container/btree_set.h>

#include <array>
#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <string>

#include "collector/base/record_sink.h"
#include "collector/steps/phase_splitter.h"
#include "collector/steps/step_candidates.h"

namespace stallwatch {

class StepAssembler {
 public:
  StepAssembler(uint32_t process, uint64_t start_ns, RecordSink sink)
      : process_(process), sink_(std::move(sink)), splitter_(start_ns) {}

  void AddBoundary(uint64_t time_ns, const pb::Boundary& boundary);
  // The loader is passed on once it is known to feed training and not validation.
  void AddLoader(const pb::Loader& loader) { unsettled_loader_ = loader; }
  void AddModuleCall(const pb::ModuleCall& call);
  // The job has made an optimizer, which may have the address of an earlier one.
  void AddOptimizer(uint64_t optimizer);
  // The boundaries that follow are another thread's. `leader` is the optimizer that ends its steps, if known.
  void ChangeThread(std::optional<uint64_t> leader);
  // After this call, backward passes are not taken for steps merely because no update has come.
  void ExpectUpdates() { has_updated_ = true; }
  // Writes what is left, the last of it as an unfinished step. `totals` are the process's own counts, by
  // counter, and so include the calls after its last boundary.
  void Finish(uint64_t time_ns, bool clean, std::span<const uint64_t> totals = {});

  PhaseSplitter& splitter() { return splitter_; }
  const PhaseSplitter& splitter() const { return splitter_; }
  // Whether the thread has begun a backward pass or an update.
  bool trains() const { return trains_; }
  // Whether a backward pass has begun since the last optimizer.
  bool awaits_update() const { return backward_since_optimizer_; }
  // Whether batches would count as steps by now, had the job not made an optimizer.
  bool HasWaitingBatches() const;
  uint64_t last_boundary_ns() const { return last_boundary_ns_; }

  std::optional<uint64_t> leading_optimizer() const { return leading_optimizer_; }
  // Whether backward passes have been counted as steps although no update could be seen.
  bool has_assumed_updates() const { return has_assumed_updates_; }

 private:
  using Ending = StepCandidate::Ending;

  void TrackUpdateDue(const pb::Boundary& boundary);
  void OnBackwardBegin(uint32_t flags);
  void OnWeightsCompared(uint32_t flags);
  void BeginUpdatingByHand();
  void OnBackwardEnd(uint32_t flags);
  void MergeOldestPasses();
  void OnOptimizerEnd(uint64_t optimizer);
  void OnCompiledEnd();
  bool HasCompiledCandidate() const;
  void TakeLead(uint64_t optimizer);
  void ConsiderProvisionalSteps(const pb::Boundary& boundary);
  bool HasWaitedForTraining() const;
  void ConfirmProvisionalSteps(bool is_last);
  void Update(bool skipped = false);
  void Propose(Ending ending, uint64_t optimizer = 0);
  size_t CountCandidates(Ending ending) const;
  // Makes a step of each candidate that has this ending.
  void ConfirmEach(Ending ending);
  // Merges the first `count` candidates into one step.
  void Confirm(size_t count, bool unfinished = false);
  void WriteLoader(const pb::Loader& loader, uint64_t time_ns);

  uint32_t process_;
  RecordSink sink_;
  PhaseSplitter splitter_;
  std::deque<StepCandidate> candidates_;
  BackwardValidation validation_;
  uint64_t last_boundary_ns_ = 0;
  std::array<uint64_t, wire::kCounterEnd> counted_{};  // These are the sums of the boundaries' counts.

  // The following say how the job updates its weights, as far as that is known.
  std::optional<uint64_t> leading_optimizer_;
  uint64_t lead_taken_ns_ = 0;
  absl::btree_set<uint64_t> former_leaders_;
  bool trains_ = false;
  bool has_made_optimizer_ = false;
  // An optimizer has run, or a backward pass that made no graph. No step is provisional from then on.
  bool trains_for_certain_ = false;
  bool has_provisional_steps_ = false;
  uint64_t first_batch_ns_ = 0;
  // An optimizer, a scaler, compiled code or a graph has ended a step.
  bool has_updated_ = false;
  // An optimizer has been seen, and compiled code has not been taken for one since.
  bool updates_eagerly_ = false;
  // The job has an optimizer, but has gone so long without its first update that each pass is a step.
  bool gave_up_on_first_update_ = false;
  // The job has updated before, and now its weights change, or are assumed to, without any optimizer.
  bool updates_by_hand_ = false;
  bool has_assumed_updates_ = false;

  // The following say where in a step the job is.
  // A backward pass has left gradients, and nothing has yet used or cleared them.
  bool update_due_ = false;
  bool backward_since_optimizer_ = false;
  // A step has been confirmed since the shim last compared the weights, and so accounts for a change in them.
  bool has_stepped_since_comparison_ = false;
  // Eval mode is a sign of validation only in a job whose model has also been seen in training mode.
  bool has_seen_training_mode_ = false;
  bool eval_mode_since_candidate_ = false;

  // The next step is not comparable with those before it, because the optimizer, the kind of update or, in
  // inference, the model is new.
  bool next_starts_training_ = true;
  std::optional<uint64_t> earlier_threads_leader_;
  uint64_t steps_on_thread_ = 0;

  // A loader moves down this list: it is seen, it feeds a backward pass, and it is written with that step.
  std::optional<pb::Loader> unsettled_loader_;
  std::optional<pb::Loader> loader_of_pass_;
  std::string written_loader_;
};

}  // namespace stallwatch
