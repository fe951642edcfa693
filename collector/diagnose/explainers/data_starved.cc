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

// Returns how many workers would keep up with the model, if each were as fast as the present ones.
double WorkersNeeded(const Rank& rank, const Cost& cost) {
  const uint64_t total_ns = cost.aggregate->TrainingNs();
  const double fetching_ns = Workers(rank) > 0 ? 1.0 * Workers(rank) * total_ns : cost.lost_ns;
  const double needed = std::ceil(fetching_ns / std::max<uint64_t>(total_ns - cost.lost_ns, 1));
  return std::max(Workers(rank) + 1.0, std::min(needed, kMaxWorkersToAdvise));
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
    const pb::Frame* line = view.stacks().LineToBlame(key.stack);
    return key.source == SampleKey::kWorkerSample && line != nullptr &&
           view.stacks().OwnerOf(*line) == Owner::kUser;
  });
  if (const std::string shares = DescribeShares(view.timeline, starting); !shares.empty()) {
    finding.notes.push_back("the workers' time in your code: " + shares);
  }
  Advise(finding, view, *cost, "make the DataLoader once, with `persistent_workers=True`");
  return finding;
}

// Adds the line and the notes that say why batches are late, and returns the fix.
std::string AddCause(Finding& finding, const RankView& view, const Cost& cost) {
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
  finding.location = FirstPlace(lines);
  if (!finding.location && view.rank.loader)
    finding.location = PlaceOf(view.stacks(), view.rank.loader->stack());
  const bool sees_workers = view.timeline.source().sees_other_processes();
  if (!sees_workers && view.rank.loader) finding.notes.emplace_back("the loader has no workers");
  if (!sees_workers || aggregate.samples.empty())
    return "give the DataLoader more workers (`num_workers`), or make each sample cheaper";
  if (workers > 0 && Share(fetching_ns, Sum(aggregate, in_worker).ns) < kMinFetchingShareOfWorker) {
    finding.location = PlaceOf(view.stacks(), view.rank.loader->stack());
    finding.notes.push_back("the workers are mostly idle: the time goes into handing batches over");
    return "return a few large tensors from `collate_fn`, not many small objects, or try `num_workers=0`";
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
  std::string fix;
  if (storage >= kMinStorageShareOfFetching) {
    finding.notes.push_back(
        absl::StrFormat("%s waits for storage %s of the time", who, FormatPercent(storage)));
    fix = absl::StrFormat(
        "copy the data to a local disk or pack it into large files, or overlap reads with `num_workers=%.0f`",
        needed);
  } else if (computing < kMinComputingShareOfFetching) {
    finding.notes.push_back(
        absl::StrFormat("%s sleeps or waits %s of the time", who, FormatPercent(1 - computing)));
    fix = absl::StrFormat("remove that wait, or overlap it with `num_workers=%.0f`", needed);
  } else if (const double cores = CoresForWorkers(view); cores > workers) {
    finding.notes.push_back(absl::StrFormat(
        "%s computes %s of the time, and cores are spare: too few workers", who, FormatPercent(computing)));
    fix = absl::StrFormat(
        "set `num_workers=%.0f`%s", std::min(needed, cores),
        needed > cores ? ", which is all that the cores allow, and make that line cheaper" : "");
  } else {
    finding.notes.push_back(
        absl::StrFormat("%s computes %s of the time, and no core is spare", who, FormatPercent(computing)));
    fix =
        "more workers (`num_workers`) need more cores: make that line cheaper, or compute it once beforehand";
  }
  if (const std::string shares = DescribeShares(view.timeline, lines); !shares.empty()) {
    finding.notes.push_back("making batches: " + shares);
  }
  return fix;
}

std::optional<Finding> DetectDataStarved(const RankView& view) {
  if (std::optional<Finding> start_up = DetectWorkerStartUp(view)) return start_up;
  const std::optional<Cost> cost = JudgeLasting(view, pb::PHASE_DATA, [&](const StepAggregate& aggregate) {
    return LostTime{ExposedNs(view.rank, aggregate, pb::PHASE_DATA, OwnNs(aggregate, pb::PHASE_DATA)),
                    OutlierNs(aggregate, pb::PHASE_DATA)};
  });
  if (!cost) return std::nullopt;
  Finding finding = LastingFinding(catalog::kDataStarved, *cost);
  finding.phase = pb::PHASE_DATA;
  finding.message = "waiting for batches takes " + DescribeShareOfStep(*cost->aggregate, cost->lost_ns);
  Advise(finding, view, *cost, AddCause(finding, view, *cost));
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
