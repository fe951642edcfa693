// Measures how long the training loop has gone on calling its model since the weights were last updated.
//
// A call with gradients and no update may also be validation that lacks `no_grad`. This class therefore
// learns the call sites that have fed an update, by their whole stack and the model's mode, and counts only
// the calls made from those.
#pragma once

#include <absl/container/btree_map.h>
#include <absl/container/flat_hash_set.h>

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "proto/records.pb.h"

namespace stallwatch {

class UpdateWatch {
 public:
  // Takes the boundaries of every thread.
  void AddBoundary(uint64_t time_ns, const pb::Boundary& boundary);
  void AddModuleCall(uint64_t time_ns, const pb::ModuleCall& call);

  // Returns nothing until the model has been called for longer than in any earlier step.
  std::optional<pb::UnusedPasses> Unused() const;
  // Returns the stack that last called the model for an update, or 0 before the first update.
  uint64_t training_stack() const { return training_stack_; }
  // Returns where the innermost frames of `training_stack` were in the job's memory.
  const std::vector<uint64_t>& training_frames() const { return training_frames_; }

 private:
  // A site is a stack, and whether the model was in training mode.
  using Site = std::pair<uint64_t, bool>;

  struct Use {
    uint64_t duration_ns = 0;
    uint64_t calls = 0;
    bool fed_backward = false;
    std::vector<uint64_t> frame_addresses;
  };

  void NoteUpdate(uint64_t time_ns);
  bool IsTrainingSite(const Site& site) const;
  Use TrainingUse() const;

  absl::flat_hash_set<Site> training_sites_;
  uint64_t training_stack_ = 0;
  std::vector<uint64_t> training_frames_;
  uint64_t updates_ = 0;
  uint64_t calls_in_updates_ = 0;
  uint64_t longest_usual_ns_ = 0;
  uint64_t last_calls_ = 0;
  uint64_t last_ns_ = 0;           // This is the time of the last sample or update.
  std::optional<Site> open_site_;  // This is the last sample's site, until the next batch.
  bool has_optimizer_ = false;
  bool has_gone_backward_ = false;

  // The following are counted since the last update.
  absl::btree_map<Site, Use> uses_;
  uint64_t backward_passes_ = 0;
  uint64_t clearings_ = 0;
  uint64_t batches_ = 0;
};

}  // namespace stallwatch
