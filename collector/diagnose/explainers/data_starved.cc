// data-starved: steps wait for the DataLoader to deliver batches.
//
// The signal is the time in the data phase. Samples of the workers, or of the training process if it has
// none, then tell slow storage from a line that waits and from too few workers. A loader that starts its
// workers anew for each epoch is reported apart, since its fix is different. The detector must not flag a job
// whose GPU has enough queued work to cover the wait, nor one with one or two slow batches.
#include <absl/strings/str_format.h>

#include <algorithm>
#include <cmath>

#include "collector/base/text.h"
#include "collector/diagnose/catalog.h"
#include "collector/diagnose/support/cost.h"
#include "collector/timeline/gpu_load.h"
#include "collector/timeline/lines.h"
#include "collector/timeline/step_time.h"

namespace stallwatch {
namespace {

// Starting workers is the cause if it takes this share of the data phase, and so more than all else there.
constexpr double kMinRestartShareOfData = 0.5;
// A single restart may be a change from one loader to another.
constexpr uint64_t kMinRestarts = 2;
// The advice follows what fetching mostly does: it waits for storage, computes, or else waits for another
// thing.
constexpr double kMinStorageShareOfFetching = 0.5;
constexpr double kMinComputingShareOfFetching = 0.5;
// Workers that fetch for less than this share of their time are not what holds the batches up.
constexpr double kMinFetchingShareOfWorker = 0.4;
// The estimate of the workers needed grows without bound as the model's share of the step shrinks.
constexpr double kMaxWorkersToAdvise = 32;
// A batch of two tensors costs the training process about this much to receive. It costs a busy worker more,
// since the threads that pass each tensor's shared memory on take turns with the fetching for the GIL. That
// figure is the median of fifteen loaders, which lay between 1 and 7 ms.
constexpr double kReceivingNs = 500 * kMicrosecond;
constexpr double kSendingNs = 2 * kMillisecond;
// More workers are advised first if they win back this share of the lost time. Otherwise the work itself must
// go.
constexpr double kMinShareWonByWorkers = 0.25;
// One line, or one library's work, is worth advice of its own if it is this share of fetching.
constexpr double kMinShareOfCostliestWork = 0.5;

struct LoaderFix {
  std::string advice;
  uint64_t gain_ns = 0;
};

bool WaitsForStorage(const SampleKey& key) {
  const bool in_io = key.wait == pb::WAIT_IO || key.wait == pb::WAIT_NETWORK;
  return key.state == pb::THREAD_IN_DISK_WAIT || (in_io && key.state != pb::THREAD_RUNNING);
}

uint32_t Workers(const Rank& rank) { return rank.loader ? rank.loader->workers() : 0; }

// Returns the rank's share of its host's cores, less one for the training process.
double CoresForWorkers(const RankView& view) {
  const double neighbours = std::ranges::count_if(view.timeline.CurrentRanks(), [&](const Rank* rank) {
    return rank->info.host() == view.rank.info.host();
  });
  return std::floor(view.rank.info.cores() / std::max(neighbours, 1.0)) - 1;
}

// Returns how long workers would be busy, in all, with that share of today's fetching.
double WorkingNs(const Rank& rank, const Cost& cost, double remaining_share) {
  const double sending_ns = kSendingNs * cost.aggregate->batches;
  if (Workers(rank) == 0) return remaining_share * cost.lost_ns + sending_ns;
  // The time of present workers has the sending in it already.
  return remaining_share * Workers(rank) * cost.aggregate->TrainingNs();
}

// Returns how many workers would keep up with the model, if each were as fast as the present ones.
double WorkersNeeded(const Rank& rank, const Cost& cost) {
  const uint64_t total_ns = cost.aggregate->TrainingNs();
  const double needed = std::ceil(WorkingNs(rank, cost, 1) / std::max<uint64_t>(total_ns - cost.lost_ns, 1));
  return std::max(Workers(rank) + 1.0, std::min(needed, kMaxWorkersToAdvise));
}

// Returns the time that steps win if that many workers do that share of today's fetching. Workers can hide
// the model's time behind their own, but no more than that.
uint64_t GainNs(const Rank& rank, const Cost& cost, double workers, double remaining_share) {
  const double total_ns = cost.aggregate->TrainingNs();
  const double model_ns = total_ns - cost.lost_ns;
  const double receiving_ns = kReceivingNs * cost.aggregate->batches;
  const double new_ns =
      workers > 0 ? std::max(model_ns + receiving_ns, WorkingNs(rank, cost, remaining_share) / workers)
                  : model_ns + remaining_share * cost.lost_ns;
  return ClampToU64(total_ns - new_ns);
}

// Returns the fix that makes fetching itself cheaper: that of its costliest part, or else of all of it.
LoaderFix CheaperFetching(const RankView& view, const Cost& cost, const WorkShare& library,
                          const Line& costliest, uint64_t fetching_ns) {
  const double workers = Workers(view.rank);
  if (library.work != nullptr && library.share >= kMinShareOfCostliestWork)
    return {std::string(library.work->advice), GainNs(view.rank, cost, workers, 1 - library.known_share)};
  const double share = Share(costliest.weight.ns, fetching_ns);
  const bool is_users = costliest.frame != nullptr && view.stacks().OwnerOf(*costliest.frame) == Owner::kUser;
  if (is_users && share >= kMinShareOfCostliestWork && library.work == nullptr)
    return {"make that line cheaper, or compute it once beforehand",
            GainNs(view.rank, cost, workers, 1 - share)};
  return {"prepare the samples once beforehand, and index whole batches of them in place of single samples",
          GainNs(view.rank, cost, workers, 0)};
}

// Advises `workers`, unless that would win little, and then the other fix. The gain is that of the first
// advice.
LoaderFix ChooseLoaderFix(Finding& finding, const RankView& view, const Cost& cost, double workers,
                          const LoaderFix& other) {
  const uint64_t gain_ns = workers > Workers(view.rank) ? GainNs(view.rank, cost, workers, 1) : 0;
  if (gain_ns < kMinShareWonByWorkers * cost.lost_ns) return other;
  if (workers < WorkersNeeded(view.rank, cost) || workers >= kMaxWorkersToAdvise)
    finding.notes.push_back("workers cannot hide all of it; for the rest, " + other.advice);
  return {absl::StrFormat("set `num_workers=%.0f`", workers), gain_ns};
}

// A forked worker still has the frames of the loop that started it, but does not run them.
bool RunsUsersCode(const Stacks& stacks, uint64_t worker_stack) {
  for (const uint32_t index : stacks.FrameIndexes(worker_stack)) {
    if ((stacks.ActivitiesAt(index) & kForked) != 0) break;
    if (stacks.OwnerAt(index) == Owner::kUser) return true;
  }
  return false;
}

std::optional<Finding> DetectWorkerStartUp(const RankView& view) {
  const Rank& rank = view.rank;
  const Occasions& restarts = rank.history.worker_restarts();
  const StepAggregate& steady = rank.history.steady();
  if (restarts.count < kMinRestarts ||
      Share(restarts.ns, steady.phase_ns[pb::PHASE_DATA]) < kMinRestartShareOfData)
    return std::nullopt;
  const std::optional<Cost> cost = Judge(view, steady, {restarts.ns});
  if (!cost) return std::nullopt;
  Finding finding = LastingFinding(catalog::kDataStarved, *cost);
  finding.phase = pb::PHASE_DATA;
  finding.message = absl::StrFormat("each epoch waits %s for its loader's workers to start, %s of the time",
                                    FormatDuration(Seconds(restarts.ns) / restarts.count),
                                    FormatPercent(Share(restarts.ns, steady.TrainingNs())));
  if (rank.loader) finding.location = PlaceOf(view.stacks(), rank.loader->stack());
  finding.notes.push_back(
      absl::StrFormat("new worker processes have been started %s", FormatCount(restarts.count, "time")));
  const std::vector<Line> starting = TopLines(view.stacks(), steady, [&](const SampleKey& key) {
    return key.source == SampleKey::kWorkerSample && RunsUsersCode(view.stacks(), key.stack);
  });
  if (const std::string shares = DescribeShares(view.timeline, starting); !shares.empty()) {
    finding.notes.push_back("the workers' time in your code: " + shares);
  }
  Advise(finding, view, *cost, "make the DataLoader once, with `persistent_workers=True`",
         restarts.ns + rank.history.SlowerAfterRestartsNs());
  return finding;
}

// Adds the line and the notes that say why batches are late, and returns the fix.
LoaderFix AddCause(Finding& finding, const RankView& view, const Cost& cost) {
  const StepAggregate& aggregate = *cost.aggregate;
  const uint32_t workers = Workers(view.rank);
  const auto in_worker = [&](const SampleKey& key) {
    return key.source == SampleKey::kWorkerSample && key.phase == pb::PHASE_DATA;
  };
  const auto fetches = [&](const SampleKey& key) {
    if (workers == 0) return IsSampleOf(key, pb::PHASE_DATA);
    return in_worker(key) && (view.stacks().Activities(key.stack) & kFetching) != 0;
  };
  const std::vector<Line> lines = TopLines(view.stacks(), aggregate, fetches);
  const uint64_t fetching_ns = Sum(lines).ns;
  // A data set from a library has no line of the user's, and the loop that asks for its batches stands in.
  finding.location = FirstPlace(lines);
  if ((!finding.location || view.stacks().OwnerOf(*finding.location) != Owner::kUser) && view.rank.loader)
    finding.location = PlaceOf(view.stacks(), view.rank.loader->stack(), Blame::kUserOnly);
  const bool sees_workers = view.timeline.source().sees_other_processes();
  if (!sees_workers && view.rank.loader) finding.notes.emplace_back("the loader has no workers");
  if (!sees_workers || aggregate.samples.empty())
    return {"give the DataLoader more workers (`num_workers`), or make each sample cheaper", cost.lost_ns};
  if (workers > 0 && Share(fetching_ns, Sum(aggregate, in_worker).ns) < kMinFetchingShareOfWorker) {
    finding.location = PlaceOf(view.stacks(), view.rank.loader->stack());
    finding.notes.push_back("the workers are mostly idle: the time goes into handing batches over");
    return {
        "try `num_workers=0` or larger batches; if a batch holds many small objects, join them in "
        "`collate_fn`",
        cost.lost_ns};
  }

  const std::string who = workers == 0 ? "with no workers, the training process"
                                       : "the loader, with " + FormatCount(workers, "worker") + ",";
  const double storage =
      Share(Sum(aggregate, [&](const SampleKey& key) { return fetches(key) && WaitsForStorage(key); }).ns,
            fetching_ns);
  const double computing = Share(
      Sum(aggregate, [&](const SampleKey& key) { return fetches(key) && key.state == pb::THREAD_RUNNING; })
          .ns,
      fetching_ns);
  const double needed = WorkersNeeded(view.rank, cost);
  const WorkShare library = MainLibraryWork(view.stacks(), EntriesOf(aggregate, fetches));
  double advised_workers = needed;
  LoaderFix other;
  if (storage >= kMinStorageShareOfFetching) {
    finding.notes.push_back(
        absl::StrFormat("%s waits for storage %s of the time", who, FormatPercent(storage)));
    other = {"copy the data to a local disk, or pack it into large files",
             GainNs(view.rank, cost, workers, 1 - storage)};
  } else if (computing < kMinComputingShareOfFetching) {
    finding.notes.push_back(
        absl::StrFormat("%s sleeps or waits %s of the time", who, FormatPercent(1 - computing)));
    other = {"remove that wait", GainNs(view.rank, cost, workers, computing)};
  } else {
    const double cores = CoresForWorkers(view);
    finding.notes.push_back(
        absl::StrFormat("%s computes %s of the time, and %s", who, FormatPercent(computing),
                        cores > workers ? "there are cores for " + FormatCount(ClampToU64(cores), "worker")
                                        : "no core is spare"));
    advised_workers = std::min(needed, cores);
    other = CheaperFetching(view, cost, library, lines.empty() ? Line() : lines.front(), fetching_ns);
  }
  if (library.work != nullptr) {
    finding.notes.push_back(
        absl::StrFormat("%s of making batches is %s", FormatPercent(library.share), library.work->doing));
  } else if (const std::string shares = DescribeShares(view.timeline, lines); !shares.empty()) {
    finding.notes.push_back("making batches: " + shares);
  }
  return ChooseLoaderFix(finding, view, cost, advised_workers, other);
}

std::optional<Finding> DetectDataStarved(const RankView& view) {
  if (std::optional<Finding> start_up = DetectWorkerStartUp(view)) return start_up;
  const std::optional<Cost> cost = JudgeLasting(view, pb::PHASE_DATA, [&](const StepAggregate& aggregate) {
    // A wait for the GIL is another thread's doing, whichever phase it falls in.
    const uint64_t own_ns =
        SaturatingSub(OwnNs(aggregate, pb::PHASE_DATA), aggregate.Count(pb::WAIT_GIL, pb::PHASE_DATA));
    return LostTime{ExposedNs(view.rank, aggregate, pb::PHASE_DATA, own_ns),
                    OutlierNs(aggregate, pb::PHASE_DATA)};
  });
  if (!cost) return std::nullopt;
  Finding finding = LastingFinding(catalog::kDataStarved, *cost);
  finding.phase = pb::PHASE_DATA;
  finding.message = "waiting for batches takes " + DescribeShareOfStep(*cost->aggregate, cost->lost_ns);
  const LoaderFix fix = AddCause(finding, view, *cost);
  Advise(finding, view, *cost, fix.advice, fix.gain_ns);
  return finding;
}

}  // namespace

constexpr FindingType catalog::kDataStarved = {
    .id = "data-starved",
    .meaning = "Steps wait for batches.",
    .rule =
        "A lasting slowness in the data phase. On a GPU, only the time for which the GPU has run dry counts. "
        "Samples of the workers tell storage from too few workers and from a line that waits. Starting "
        "workers counts once it has happened twice more after the first epoch.",
    .fixes =
        "Raise `num_workers` if cores are spare. Else make the line cheaper, or compute it beforehand. Pack "
        "small files into large ones on a local disk. Pass `persistent_workers=True`.",
    .detectors = {{.pace = Pace::kDeliberate, .of_rank = DetectDataStarved, .order = 110}},
    .can_make_rank_late = true,
};

}  // namespace stallwatch
