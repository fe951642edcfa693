// Reads how many cores and how much memory a process may use, how much it uses, and what it is short of.
//
// A job in a container can be throttled or killed on a machine that is mostly idle, so the limits of its
// cgroups count as well as the machine's. Some kernels lack some of these figures, which then read as 0.
// DescribeMissingKernelFigures names them, so that a 0 is not taken for good news.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace stallwatch {

// The cgroups that limit a process, of version 1 or 2. A limit on any ancestor applies too.
class Cgroups {
 public:
  explicit Cgroups(int pid);

  std::optional<double> QuotaCores() const;
  uint64_t ThrottledNs() const;
  // Returns the memory that is left under the tightest limit. Page cache that could be dropped counts as
  // free.
  std::optional<uint64_t> AvailableBytes() const;

 private:
  // These hold only the cgroups that had a limit when the object was made.
  std::vector<std::filesystem::path> cpu_;
  std::vector<std::filesystem::path> memory_;
};

// Returns the CPU time of the calling process.
uint64_t OwnCpuNs();
uint32_t AffinityCores(int pid);
// Returns how many different cores the processes' affinities allow, or 0 if none of them can be read.
uint32_t JointAffinityCores(std::span<const int> pids);
uint64_t ThreadCpuNs(int pid, int tid);
// Returns for how long the thread has been ready to run without having a core.
uint64_t RunQueueNs(int pid, int tid);
// Returns how often the thread has been given a core.
uint64_t TimesScheduled(int pid, int tid);

struct ProcessMemoryUse {
  uint64_t own_bytes = 0;  // without mapped files, which the kernel can drop
  uint64_t swap_bytes = 0;
  // This much is left before the process's own limit on its data or its address space, if it has one.
  std::optional<uint64_t> allowed_bytes;
};

// Returns the text of a blind spot if the kernel lacks some of these figures, as gVisor does, and otherwise
// "".
std::string DescribeMissingKernelFigures(const std::filesystem::path& proc = "/proc");

ProcessMemoryUse ReadMemoryUse(int pid, const std::filesystem::path& proc = "/proc");
// Returns the memory that a forked process has written, and so does not share with its parent. The kernel
// walks the page tables for this, so use it sparingly.
uint64_t PrivateBytes(int pid);
uint64_t MachineAvailableBytes();
// Returns how many processes the kernel's OOM killer has killed on this machine, in any cgroup.
uint64_t CountMemoryKills();
// Returns whether /dev/shm is nearly full.
bool SharedMemoryIsFull();
uint64_t DescriptorLimit(int pid);

}  // namespace stallwatch
