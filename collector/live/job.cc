#include "collector/live/job.h"

#include <absl/container/flat_hash_set.h>
#include <unistd.h>

#include <algorithm>

#include "collector/base/secrets.h"
#include "collector/live/observe/kernel_files.h"
#include "collector/live/observe/resources.h"

namespace stallwatch {
namespace {

// Returns 0 if the process is gone.
int ParentPid(int pid) { return StatFile(pid).Read().value_or(ProcStat()).parent; }

uint32_t WorldSizeFromLauncher(int pid) {
  for (const char* name : {"WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE"}) {
    if (const uint64_t size = ToNumber(EnvironmentVariable(pid, name)); size > 0) return size;
  }
  return 0;
}

}  // namespace

WatchedProcess* Job::Find(uint32_t number) const {
  const auto found = processes_.find(number);
  return found != processes_.end() ? found->second.get() : nullptr;
}

const WatchedProcess* Job::NearestWatchedAncestor(int pid) const {
  for (int ancestor = ParentPid(pid); ancestor > 0; ancestor = ParentPid(ancestor)) {
    for (const auto& [number, process] : processes_) {
      if (process->pid() == ancestor) return process.get();
    }
  }
  return nullptr;
}

const WatchedProcess& Job::Add(JoinedProcess joined) {
  LearnSecretsOfProcess(joined.pid);
  const WatchedProcess* parent = NearestWatchedAncestor(joined.pid);
  // A process that is already gone has no ancestors in /proc, but its Hello names the process that forked it.
  for (const auto& [number, process] : processes_) {
    if (parent == nullptr && process->pid() == joined.hello.parent_pid) parent = process.get();
  }
  ++last_number_;
  processes_[last_number_] =
      std::make_unique<WatchedProcess>(last_number_, std::move(joined), parent, context_);
  return *processes_[last_number_];
}

bool Job::IsBelow(const WatchedProcess& process, const WatchedProcess& ancestor) const {
  const WatchedProcess* above = Find(process.parent());
  while (above != nullptr && above != &ancestor) above = Find(above->parent());
  return above != nullptr;
}

void Job::Remove(const WatchedProcess& process) {
  if (process.is_rank()) ended_ranks_.push_back(process.info()->rank());
  ended_mid_line_ |= process.shared().stderr_mid_line.load() != 0;
  processes_.erase(process.number());
}

bool Job::TakeOpenLine() {
  bool is_open = ended_mid_line_;
  ended_mid_line_ = false;
  for (const auto& [number, process] : processes_)
    is_open |= process->shared().stderr_mid_line.exchange(0) != 0;
  return is_open;
}

pb::Process Job::DescribeRank(WatchedProcess& process) {
  const std::optional<pb::Group>& world = process.steps().world();
  pb::Process info;
  if (process.is_rank()) {
    info = *process.info();
  } else {
    const std::vector<WatchedProcess*> peers = ranks();
    const auto is_taken = [&](uint32_t number) {
      return std::ranges::any_of(peers,
                                 [&](const WatchedProcess* peer) { return peer->info()->rank() == number; });
    };
    uint32_t number = process.has_own_launcher_rank() ? process.launcher_rank() : 0;
    // A rank whose launcher gave it no number takes the first that is free. If a rank comes with the number
    // of one that has ended, the job has been restarted.
    const auto has_ended = [&] { return std::ranges::count(ended_ranks_, number) > 0; };
    while (!process.has_own_launcher_rank() && !peers.empty() && (is_taken(number) || has_ended())) ++number;
    if (has_ended()) {
      ++attempt_;
      ended_ranks_.clear();
    }
    info.set_pid(process.pid());
    info.set_host(host_);
    info.set_rank(number);
    info.set_attempt(attempt_);
    info.set_world_size(WorldSizeFromLauncher(process.pid()));
    info.set_machine_cores(sysconf(_SC_NPROCESSORS_ONLN));
  }
  // A script may narrow its affinity after its imports.
  if (!process.is_rank() || process.trains()) {
    const uint32_t affinity = AffinityCores(process.pid());
    if (affinity != info.affinity_cores()) {
      info.set_affinity_cores(affinity);
      info.set_cores(std::min<double>(affinity, Cgroups(process.pid()).QuotaCores().value_or(affinity)));
    }
  }
  // Under mp.spawn nothing in the environment gives the rank. A sweep's trials may each have a world of one.
  if (world && info.world_size() == 0) {
    if (world->size() > 1) info.set_rank(world->position());
    info.set_world_size(world->size());
  }
  return info;
}

void Job::AssignRoles() {
  // A candidate is a rank, unless it has another candidate below it and does not act as a rank itself.
  absl::flat_hash_set<uint32_t> candidates;
  absl::flat_hash_set<uint32_t> above_candidates;
  for (const auto& [number, process] : processes_) {
    if (process->parent() != 0 && !process->has_own_launcher_rank() && !process->acts_as_rank()) continue;
    candidates.insert(number);
    for (const WatchedProcess* above = Find(process->parent()); above != nullptr;
         above = Find(above->parent())) {
      above_candidates.insert(above->number());
    }
  }
  for (const auto& [number, process] : processes_) {
    const bool was_launcher = process->info() && process->info()->role() == pb::Process::LAUNCHER;
    pb::Process info;
    info.set_pid(process->pid());
    if (!process->acts_as_rank() && (was_launcher || above_candidates.contains(number))) {
      info.set_role(pb::Process::LAUNCHER);
    } else if (candidates.contains(number)) {
      info = DescribeRank(*process);
    } else {
      const WatchedProcess* parent = Find(process->parent());
      if (parent == nullptr && process->info()) continue;  // an orphan keeps its role
      info.set_role(pb::Process::WORKER);
      if (parent != nullptr) {
        const bool parent_is_worker = parent->info()->role() == pb::Process::WORKER;
        info.set_owner(parent_is_worker ? parent->info()->owner() : parent->number());
      }
    }
    process->SetInfo(info);
  }
}

std::vector<WatchedProcess*> Job::processes() const {
  std::vector<WatchedProcess*> all;
  all.reserve(processes_.size());
  for (const auto& [number, process] : processes_) all.push_back(process.get());
  return all;
}

std::vector<WatchedProcess*> Job::ranks() const {
  std::vector<WatchedProcess*> found = processes();
  std::erase_if(found, [](const WatchedProcess* process) { return !process->is_rank(); });
  return found;
}

std::vector<WatchedProcess*> Job::WorkersOf(const WatchedProcess& rank) const {
  std::vector<WatchedProcess*> found = processes();
  std::erase_if(found, [&](const WatchedProcess* process) {
    return !process->info() || process->info()->owner() != rank.number();
  });
  return found;
}

}  // namespace stallwatch
