// The cores and the memory that a process has, and what it is short of.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace stallwatch {

// Version 1 or 2. A limit on any ancestor applies too.
class Cgroups {
 public:
  explicit Cgroups(int pid);

  std::optional<double> QuotaCores() const;
  uint64_t ThrottledNs() const;
  // Before the limit, counting the page cache that could be dropped.
  std::optional<uint64_t> AvailableBytes() const;

 private:
  // Only those that have a limit.
  std::vector<std::filesystem::path> cpu_;
  std::vector<std::filesystem::path> memory_;
};

// The CPU time of the calling process.
uint64_t OwnCpuNs();
uint32_t AffinityCores(int pid);
// The time that the thread has been ready to run without a core.
uint64_t RunQueueNs(int pid, int tid);

struct ProcessMemoryUse {
  uint64_t own_bytes = 0;  // without mapped files, which the kernel can drop
  uint64_t swap_bytes = 0;
};

// A blind spot for a kernel that lacks some of these figures, as gVisor does, or else "".
std::string DescribeMissingKernelFigures(const std::filesystem::path& proc = "/proc");

ProcessMemoryUse ReadMemoryUse(int pid, const std::filesystem::path& proc = "/proc");
// What a forked process no longer shares with its parent. It walks the page tables, so use it sparingly.
uint64_t PrivateBytes(int pid);
uint64_t MachineAvailableBytes();
// By the kernel, for lack of memory, in any cgroup.
uint64_t CountMemoryKills();
bool SharedMemoryIsFull();
uint64_t DescriptorLimit(int pid);

}  // namespace stallwatch
