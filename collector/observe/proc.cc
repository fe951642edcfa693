#include "collector/observe/proc.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <fcntl.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <thread>

#include "proto/shared_memory.h"

namespace stallwatch {
namespace {

namespace fs = std::filesystem;

std::string ProcPath(int pid, absl::string_view name) { return absl::StrCat("/proc/", pid, "/", name); }

uint64_t Number(absl::string_view text) {
  uint64_t number = 0;
  return absl::SimpleAtoi(text, &number) ? number : 0;
}

std::vector<std::string> Words(const std::string& path) {
  return absl::StrSplit(ReadRegularFile(path).value_or(""), absl::ByAnyChar(" \n"), absl::SkipEmpty());
}

std::vector<fs::path> ListFolder(const fs::path& folder) {
  std::vector<fs::path> entries;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
    entries.push_back(entry->path());
  }
  return entries;
}

// In cores; 0 if there is none.
double Quota(const fs::path& cgroup) {
  std::vector<std::string> words = Words(cgroup / "cpu.max");
  if (words.empty()) {  // cgroup v1
    words = Words(cgroup / "cpu.cfs_quota_us");
    for (std::string& period : Words(cgroup / "cpu.cfs_period_us")) words.push_back(std::move(period));
  }
  return words.size() == 2 && Number(words[1]) > 0 ? static_cast<double>(Number(words[0])) / Number(words[1]) : 0;
}

}  // namespace

pb::ThreadState ProcStat::ThreadState() const {
  if (state == 'R') return pb::THREAD_RUNNING;
  if (state == 'D') return pb::THREAD_IN_DISK_WAIT;
  return state == 'T' || state == 't' ? pb::THREAD_STOPPED : pb::THREAD_SLEEPING;
}

StatFile::StatFile(int pid) : file_(open(ProcPath(pid, "stat").c_str(), O_RDONLY | O_CLOEXEC)) {}

StatFile::StatFile(int pid, int tid)
    : file_(open(ProcPath(pid, absl::StrCat("task/", tid, "/stat")).c_str(), O_RDONLY | O_CLOEXEC)) {}

std::optional<ProcStat> StatFile::Read() const {
  char buffer[1024];
  const ssize_t size = pread(file_.get(), buffer, sizeof(buffer), 0);
  const absl::string_view text(buffer, std::max<ssize_t>(size, 0));
  // The name before it may itself hold spaces and brackets.
  const size_t name_end = text.rfind(") ");
  if (name_end == absl::string_view::npos) return std::nullopt;
  const std::vector<absl::string_view> fields = absl::StrSplit(text.substr(name_end + 2), absl::MaxSplits(' ', 18));
  if (fields.size() < 19 || fields[0].empty()) return std::nullopt;
  const auto field = [&](int number_in_manual) { return Number(fields[number_in_manual - 3]); };
  const uint64_t tick_ns = kSecond / sysconf(_SC_CLK_TCK);
  return ProcStat{.state = fields[0][0],
                  .parent = static_cast<int>(field(4)),
                  .threads = static_cast<int>(field(20)),
                  .cpu_ns = (field(14) + field(15)) * tick_ns,
                  .reaped_children_cpu_ns = (field(16) + field(17)) * tick_ns};
}

uint64_t IoBytes(int pid) {
  const std::vector<std::string> words = Words(ProcPath(pid, "io"));
  uint64_t bytes = 0;
  for (size_t i = 0; i + 1 < words.size(); i += 2) {
    if (words[i] == "rchar:" || words[i] == "wchar:" || words[i] == "read_bytes:") bytes += Number(words[i + 1]);
  }
  return bytes;
}

std::vector<int> Descendants(int pid) {
  constexpr size_t kMostProcesses = 1024;
  std::vector<int> found = {pid};
  for (size_t next = 0; next < found.size() && found.size() < kMostProcesses; ++next) {
    for (const fs::path& thread : ListFolder(ProcPath(found[next], "task"))) {
      for (const std::string& child : Words(thread / "children")) found.push_back(static_cast<int>(Number(child)));
    }
  }
  found.erase(found.begin());
  return found;
}

double UsableCores(int pid) {
  cpu_set_t allowed;
  double cores = sched_getaffinity(pid, sizeof(allowed), &allowed) == 0 ? CPU_COUNT(&allowed)
                                                                        : std::thread::hardware_concurrency();
  for (const std::string& line : Words(ProcPath(pid, "cgroup"))) {
    const std::vector<std::string> parts = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (parts.size() != 3 || !(parts[1].empty() || parts[1] == "cpu" || parts[1] == "cpu,cpuacct")) continue;
    // A limit on any ancestor applies, and a container sees its own cgroup as the root.
    for (fs::path group = fs::path(parts[2]).relative_path();; group = group.parent_path()) {
      if (const double quota = Quota(fs::path("/sys/fs/cgroup") / parts[1] / group); quota > 0) {
        cores = std::min(cores, quota);
      }
      if (group.empty()) break;
    }
  }
  return cores;
}

std::string DescribeDescriptor(int pid, int descriptor) {
  std::error_code error;
  return fs::read_symlink(ProcPath(pid, absl::StrCat("fd/", descriptor)), error).string();
}

bool HasNvidiaHardware() {
  if (access("/dev/nvidiactl", F_OK) == 0) return true;
  return std::ranges::any_of(ListFolder("/sys/bus/pci/devices"), [](const fs::path& device) {
    return ReadRegularFile(device / "vendor").value_or("").starts_with("0x10de") &&
           ReadRegularFile(device / "class").value_or("").starts_with("0x03");
  });
}

}  // namespace stallwatch
