// The latest steps that all ranks have done, and how long each rank waited for communication in each.
//
// A collective ends for all at once, so the rank that waited least came last. That needs no common clock.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "collector/diagnose/cost.h"

namespace stallwatch {

struct PeerWindow {
  enum class Source {
    kGloo,
    kHostWaits,    // for a GPU, and so for its own work too
    kKernelTimes,  // NCCL's kernels, with no computing beside them
  };

  // Nothing unless the ranks keep step, and enough of their steps are known.
  static std::optional<PeerWindow> OfHosts(const Timeline& timeline);
  static std::optional<PeerWindow> OfKernels(const Timeline& timeline);
  // Whichever of the two times communication alone.
  static std::optional<PeerWindow> OfCommunication(const Timeline& timeline);

  // What the first rank's recent steps lose, if each of ours loses so much.
  std::optional<Cost> JudgeLoss(const Timeline& timeline, double lost_ns, double excused_ns = 0) const;
  // The part of a step in which it waited for a later rank. Nothing for a rank that is not in the window.
  std::optional<double> PeerWaitNs(const Rank& rank) const;
  // The part of a step in which a rank waited for a core, which is no fault of the link or of its code.
  double RunQueueNs(size_t index) const;
  double MeanRunQueueNs() const;

  Source source = Source::kGloo;
  std::vector<const Rank*> ranks;
  bool has_all_ranks = false;
  std::vector<std::vector<double>> waits_ns;  // by step, then by rank

  // Means of a step.
  double step_ns = 0;
  std::vector<double> mean_wait_ns;  // by rank
  double exposed_ns = 0;             // what even the last to arrive waits
  double hidden_ns = 0;              // behind computing
};

}  // namespace stallwatch
