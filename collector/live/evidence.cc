#include "collector/live/evidence.h"

#include <algorithm>
#include <cmath>

#include "collector/diagnose/detectors.h"
#include "collector/diagnose/failures/stuck_rank.h"

namespace stallwatch {
namespace {

constexpr uint64_t kSnapshotLead = kSecond;
// A profiled pass is about a third slower, so one in this many costs next to nothing.
constexpr uint64_t kLongestRestSteps = 3200;
constexpr double kMaxProfiledPasses = 4;

void Snapshot(const Job& job, WatchedProcess& rank, const RecordSink& sink) {
  pb::Record record = NewRecord(rank.number(), NowNs());
  pb::Snapshot& snapshot = *record.mutable_snapshot();
  rank.sampler().AddThreads(snapshot);
  for (WatchedProcess* worker : job.WorkersOf(rank)) worker->sampler().AddThreads(snapshot);
  rank.gpu().AddLastKernels(snapshot);
  sink(record);
}

}  // namespace

void SnapshotSilentRanks(const Job& job, const Timeline& timeline, const RecordSink& sink) {
  for (WatchedProcess* process : job.ranks()) {
    const Rank* rank = timeline.FindRank(process->number());
    if (rank == nullptr || rank->silence.duration_ns() + kSnapshotLead < SilenceLimitNs({timeline, *rank}))
      continue;
    // Again each time that the silence has tripled.
    if (3 * SaturatingSub(rank->snapshot_ns, rank->silence.since_ns()) < rank->silence.duration_ns()) {
      Snapshot(job, *process, sink);
    }
  }
}

void SnapshotAllRanks(const Job& job, const RecordSink& sink) {
  for (WatchedProcess* rank : job.ranks()) Snapshot(job, *rank, sink);
}

void NodeProfileRequests::Consider(const Job& job, const Timeline& timeline) {
  const std::vector<const Rank*> ranks = timeline.CurrentRanks();
  const auto suspect = std::ranges::find_if(ranks, [&](const Rank* rank) {
    const bool is_due = rank->history.steps() >= next_step_ || rank->info.attempt() != attempt_;
    return !rank->exit && is_due && SuspectsBackward({timeline, *rank});
  });
  if (suspect == ranks.end()) return;
  const StepAggregate& window = (*suspect)->history.window();
  const auto passes = static_cast<uint32_t>(
      std::clamp(std::round(window.PerStep(window.backward_passes)), 1.0, kMaxProfiledPasses));
  for (WatchedProcess* rank : job.ranks()) rank->shared().node_profiles_wanted += passes;
  attempt_ = (*suspect)->info.attempt();
  next_step_ = (*suspect)->history.steps() + rest_steps_;
  rest_steps_ = std::min(2 * rest_steps_, kLongestRestSteps);
}

}  // namespace stallwatch
