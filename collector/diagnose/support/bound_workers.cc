#include "collector/diagnose/support/bound_workers.h"

#include <absl/strings/str_format.h>

#include <algorithm>

#include "collector/base/text.h"
#include "collector/diagnose/catalog.h"
#include "collector/diagnose/support/cost.h"
#include "collector/timeline/gpu_load.h"
#include "collector/timeline/lines.h"
#include "collector/timeline/step_time.h"

namespace stallwatch {
namespace {

// OpenMP binds a thread to one core, which may show as two. A wider affinity is the job's allowance.
constexpr uint32_t kMaxCoresOfBoundThread = 2;
// Workers that are ready to run for less than this share of their fetching lack something other than cores.
constexpr double kMinRunningShareOfFetching = 0.5;

bool IsRankBoundToo(const Rank& rank) { return rank.pulse.worker_cores() >= rank.info.affinity_cores(); }

// Returns how many cores the rank and its workers could use if nothing bound them.
double CoresWithinReach(const RankView& view) {
  const pb::Process& info = view.rank.info;
  if (!IsRankBoundToo(view.rank) && info.affinity_cores() < info.machine_cores()) return info.cores();
  const double ranks = std::ranges::count_if(
      view.timeline.CurrentRanks(), [&](const Rank* rank) { return rank->info.host() == info.host(); });
  if (!IsRankBoundToo(view.rank)) return Share(info.cores(), ranks);
  return info.affinity_cores() <= kMaxCoresOfBoundThread ? Share(info.machine_cores(), ranks) : 0;
}

bool WorkersWantCores(const RankView& view) {
  const auto fetches = [&](const SampleKey& key) {
    return key.source == SampleKey::kWorkerSample && (view.stacks().Activities(key.stack) & kFetching) != 0;
  };
  const auto runs = [&](const SampleKey& key) { return fetches(key) && key.state == pb::THREAD_RUNNING; };
  return Share(Sum(view.window(), runs).ns, Sum(view.window(), fetches).ns) >= kMinRunningShareOfFetching;
}

// Returns the time that free workers would save. That is no more than the wait for batches, and is limited
// both by the number of workers and by the cores, which training needs too.
uint64_t SavingOfFreeWorkersNs(const RankView& view, double cores) {
  const Rank& rank = view.rank;
  const StepAggregate& window = view.window();
  const double busy_cores =
      std::max<double>(Share(window.usage.cpu_ns, window.usage.wall_ns), rank.pulse.worker_cores());
  const double share_left =
      std::max(Share(rank.pulse.worker_cores(), rank.loader->workers()), Share(busy_cores, cores));
  return std::min(ExposedNs(rank, window, pb::PHASE_DATA, OwnNs(window, pb::PHASE_DATA)),
                  ClampToU64((1 - share_left) * window.TrainingNs()));
}

}  // namespace

std::optional<Finding> FindBoundWorkers(const RankView& view) {
  const Rank& rank = view.rank;
  const uint32_t bound_cores = rank.pulse.worker_cores();
  if (bound_cores == 0 || !rank.loader || rank.loader->workers() <= bound_cores) return std::nullopt;
  const double cores = CoresWithinReach(view);
  if (cores <= bound_cores || !WorkersWantCores(view)) return std::nullopt;
  const StepAggregate& window = view.window();
  const uint64_t waited_ns = OwnNs(window, pb::PHASE_DATA);
  const uint64_t lasting_ns = SaturatingSub(waited_ns, OutlierNs(window, pb::PHASE_DATA));
  const std::optional<Cost> cost =
      Judge(view, window, {std::min(SavingOfFreeWorkersNs(view, cores), lasting_ns)});
  if (!cost) return std::nullopt;

  Finding finding = LastingFinding(catalog::kCpuContention, *cost);
  finding.subject = kBoundWorkers;
  finding.phase = pb::PHASE_DATA;
  finding.message = absl::StrFormat("the loader's %s are bound to %s, and waiting for batches takes %s",
                                    FormatCount(rank.loader->workers(), "worker"),
                                    FormatCount(bound_cores, "core"), DescribeShareOfStep(window, waited_ns));
  finding.location = PlaceOf(view.stacks(), rank.loader->stack());
  if (IsRankBoundToo(rank)) {
    finding.notes.push_back(absl::StrFormat(
        "they inherit the affinity of the training thread, which allows %d of the machine's %d cores",
        rank.info.affinity_cores(), rank.info.machine_cores()));
    Advise(finding, view, *cost,
           "unset KMP_AFFINITY, OMP_PROC_BIND and GOMP_CPU_AFFINITY, or widen the job's affinity (`taskset`, "
           "`--cpus-per-task`), or the workers' with `os.sched_setaffinity` in `worker_init_fn`");
  } else {
    finding.notes.push_back(
        absl::StrFormat("the training process's affinity allows %d cores, so the workers narrow their own",
                        rank.info.affinity_cores()));
    Advise(finding, view, *cost,
           "remove `os.sched_setaffinity` from `worker_init_fn`, or give each worker another core; if a "
           "library binds them, unset KMP_AFFINITY and OMP_PROC_BIND");
  }
  return finding;
}

}  // namespace stallwatch
