#include "collector/live/observe/death_watch.h"

#include <linux/futex.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <system_error>
#include <thread>

#include "collector/live/observe/proc.h"
#include "collector/live/observe/resources.h"

namespace stallwatch {
namespace {

// struct pidfd_info, which older systems' headers lack.
struct PidfdInfo {
  static constexpr uint64_t kExit = 1 << 3;

  uint64_t mask = kExit;
  uint64_t cgroup = 0;
  uint32_t ids[11] = {};
  int32_t exit_status = 0;
};
static_assert(sizeof(PidfdInfo) == 64);

constexpr int kPidfdOpen = 434;  // the same on every architecture

}  // namespace

struct DeathWatch::Sighting {
  StatFile stat;
  std::atomic<int> exit_status = 0;
  std::atomic<bool> shared_memory_was_full = false;
};

DeathWatch::DeathWatch(int pid, std::shared_ptr<SharedProcess> shared)
    : pidfd_(static_cast<int>(syscall(kPidfdOpen, pid, 0))), sighting_(std::make_shared<Sighting>()) {
  sighting_->stat = StatFile(pid);
  const auto watch = [sighting = sighting_, shared = std::move(shared)] {
    // Not by pthread_mutex_lock, which would follow pointers in memory that the job can write.
    for (uint32_t word = 0; ((word = shared->HolderWord().load()) & FUTEX_TID_MASK) != 0;) {
      if (!shared->HolderWord().compare_exchange_strong(word, word | FUTEX_WAITERS)) continue;
      syscall(SYS_futex, &shared->HolderWord(), FUTEX_WAIT, word | FUTEX_WAITERS, nullptr);
    }
    if (const std::optional<ProcStat> stat = sighting->stat.Read()) sighting->exit_status = stat->exit_status;
    sighting->shared_memory_was_full = SharedMemoryIsFull();
  };
  try {
    std::thread(watch).detach();
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): the cause of death then stays unknown
  }
}

uint32_t DeathWatch::Signal() const {
  int status = sighting_->exit_status;
  PidfdInfo info;
  if (ioctl(pidfd_.get(), _IOWR(0xFF, 11, PidfdInfo), &info) == 0 && (info.mask & PidfdInfo::kExit) != 0) {
    status = info.exit_status;
  } else if (const std::optional<ProcStat> stat = sighting_->stat.Read()) {
    status = stat->exit_status;
  }
  return WIFSIGNALED(status) ? WTERMSIG(status) : 0;
}

bool DeathWatch::SharedMemoryWasFull() const {
  return sighting_->shared_memory_was_full || SharedMemoryIsFull();
}

}  // namespace stallwatch
