#include "collector/live/observe/resources.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/statvfs.h>

#include <algorithm>
#include <thread>

#include "collector/base/file.h"
#include "collector/base/phases.h"
#include "collector/live/observe/kernel_files.h"

namespace stallwatch {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t kKib = 1024;

// Returns the cgroup's CPU quota in cores, or 0 if it has none.
double Quota(const fs::path& cgroup) {
  std::vector<std::string> words = ReadWords(cgroup / "cpu.max");
  if (words.empty()) {
    words = ReadWords(cgroup / "cpu.cfs_quota_us");
    for (std::string& period : ReadWords(cgroup / "cpu.cfs_period_us")) words.push_back(std::move(period));
  }
  return words.size() == 2 ? Share(ToNumber(words[0]), ToNumber(words[1])) : 0;
}

uint64_t FirstNumber(const fs::path& version2, const fs::path& version1) {
  std::vector<std::string> words = ReadWords(version2);
  if (words.empty()) words = ReadWords(version1);
  return words.empty() ? 0 : ToNumber(words.front());
}

// Returns the cgroup's memory limit in bytes, or 0 if it has none.
uint64_t MemoryLimit(const fs::path& cgroup) {
  constexpr uint64_t kNoLimit = uint64_t{1} << 60;  // version 1 gives a huge number
  const uint64_t limit = FirstNumber(cgroup / "memory.max", cgroup / "memory.limit_in_bytes");
  return limit < kNoLimit ? limit : 0;
}

uint64_t SchedulerFigure(int pid, int tid, size_t index) {
  const std::vector<std::string> words = ReadWords(ProcPath(pid, absl::StrCat("task/", tid, "/schedstat")));
  return index < words.size() ? ToNumber(words[index]) : 0;
}

}  // namespace

Cgroups::Cgroups(int pid) {
  for (const std::string& line : ReadWords(ProcPath(pid, "cgroup"))) {
    const std::vector<std::string> parts = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (parts.size() != 3) continue;
    // A container sees its own cgroup as the root, whatever the path says, so every ancestor's folder is
    // tried.
    for (fs::path group = fs::path(parts[2]).relative_path();; group = group.parent_path()) {
      const fs::path folder = fs::path("/sys/fs/cgroup") / parts[1] / group;
      if (Quota(folder) > 0) cpu_.push_back(folder);
      if (MemoryLimit(folder) > 0) memory_.push_back(folder);
      if (group.empty()) break;
    }
  }
}

std::optional<double> Cgroups::QuotaCores() const {
  if (cpu_.empty()) return std::nullopt;
  return Quota(std::ranges::min(cpu_, {}, Quota));
}

uint64_t Cgroups::ThrottledNs() const {
  uint64_t total_ns = 0;
  for (const fs::path& cgroup : cpu_) {
    const KeyValueFile stat(cgroup / "cpu.stat");
    total_ns += stat["throttled_usec"] * kMicrosecond + stat["throttled_time"];
  }
  return total_ns;
}

std::optional<uint64_t> Cgroups::AvailableBytes() const {
  std::optional<uint64_t> min_bytes;
  for (const fs::path& cgroup : memory_) {
    const KeyValueFile stat(cgroup / "memory.stat");
    const uint64_t cache = std::max(stat["total_inactive_file"] + stat["total_active_file"],
                                    stat["inactive_file"] + stat["active_file"]);
    const uint64_t used = FirstNumber(cgroup / "memory.current", cgroup / "memory.usage_in_bytes");
    min_bytes = std::min(min_bytes.value_or(UINT64_MAX),
                         SaturatingSub(MemoryLimit(cgroup), SaturatingSub(used, cache)));
  }
  return min_bytes;
}

uint64_t OwnCpuNs() {
  timespec used{};
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
  return used.tv_sec * kSecond + used.tv_nsec;
}

uint32_t AffinityCores(int pid) {
  cpu_set_t allowed;
  return sched_getaffinity(pid, sizeof(allowed), &allowed) == 0 ? CPU_COUNT(&allowed)
                                                                : std::thread::hardware_concurrency();
}

uint32_t JointAffinityCores(std::span<const int> pids) {
  cpu_set_t joint;
  CPU_ZERO(&joint);
  for (const int pid : pids) {
    cpu_set_t allowed;
    if (sched_getaffinity(pid, sizeof(allowed), &allowed) == 0) CPU_OR(&joint, &joint, &allowed);
  }
  return CPU_COUNT(&joint);
}

uint64_t ThreadCpuNs(int pid, int tid) { return SchedulerFigure(pid, tid, 0); }

uint64_t RunQueueNs(int pid, int tid) { return SchedulerFigure(pid, tid, 1); }

uint64_t TimesScheduled(int pid, int tid) { return SchedulerFigure(pid, tid, 2); }

ProcessMemoryUse ReadMemoryUse(int pid, const std::filesystem::path& proc) {
  const KeyValueFile status(proc / std::to_string(pid) / "status");
  // gVisor gives only the total, with the mapped files in it.
  const uint64_t resident =
      status["RssAnon:"] > 0 ? status["RssAnon:"] + status["RssShmem:"] : status["VmRSS:"];
  ProcessMemoryUse use{(resident + status["VmSwap:"]) * kKib, status["VmSwap:"] * kKib};
  for (const auto& [resource, key] : {std::pair(RLIMIT_DATA, "VmData:"), std::pair(RLIMIT_AS, "VmSize:")}) {
    rlimit limit{};
    if (prlimit(pid, resource, nullptr, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) continue;
    use.allowed_bytes =
        std::min(use.allowed_bytes.value_or(UINT64_MAX), SaturatingSub(limit.rlim_cur, status[key] * kKib));
  }
  return use;
}

std::string DescribeMissingKernelFigures(const std::filesystem::path& proc) {
  constexpr std::pair<const char*, const char*> kFiles[] = {
      {"self/schedstat", "waits for a core (so there is no `cpu-contention`)"},
      {"self/smaps_rollup", "the memory of loader workers"},
      {"vmstat", "kills for lack of memory (so a death may lack its cause)"}};
  std::vector<std::string> missing;
  for (const auto& [file, what] : kFiles) {
    if (ReadRegularFile(proc / file).value_or("").empty()) missing.emplace_back(what);
  }
  return missing.empty() ? "" : "this kernel does not show " + absl::StrJoin(missing, ", nor ");
}

uint64_t PrivateBytes(int pid) {
  return KeyValueFile(ProcPath(pid, "smaps_rollup"))["Private_Dirty:"] * kKib;
}

uint64_t MachineAvailableBytes() { return KeyValueFile("/proc/meminfo")["MemAvailable:"] * kKib; }

uint64_t CountMemoryKills() { return KeyValueFile("/proc/vmstat")["oom_kill"]; }

bool SharedMemoryIsFull() {
  constexpr double kShareLeftWhenFull = 0.02;
  struct statvfs space{};
  return statvfs("/dev/shm", &space) == 0 && space.f_blocks > 0 &&
         Share(space.f_bavail, space.f_blocks) < kShareLeftWhenFull;
}

uint64_t DescriptorLimit(int pid) {
  rlimit limit{};
  return prlimit(pid, RLIMIT_NOFILE, nullptr, &limit) == 0 ? limit.rlim_cur : 0;
}

}  // namespace stallwatch
