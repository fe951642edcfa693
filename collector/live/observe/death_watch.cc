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

// This is the kernel's struct pidfd_info, which older systems' headers lack.
struct PidfdInfo {
  static constexpr uint64_t kExit = 1 << 3;

  uint64_t mask = kExit;
  uint64_t cgroup = 0;
  uint32_t ids[11] = {};
  int32_t exit_status = 0;
};
static_assert(sizeof(PidfdInfo) == 64);

constexpr int kPidfdOpen = 434;  // the system call's number, which is the same on every architecture

// Sleeps until the kernel clears the holder's thread id from the first word of a robust mutex. The kernel
// wakes a sleeper only if FUTEX_WAITERS is set. This does not use pthread_mutex_lock, which would follow
// pointers in memory that the job can write.
void AwaitRelease(std::atomic<uint32_t>& holder_word) {
  while (true) {
    uint32_t word = holder_word.load();
    if ((word & FUTEX_TID_MASK) == 0) return;
    const bool is_marked = holder_word.compare_exchange_strong(word, word | FUTEX_WAITERS);
    if (is_marked) syscall(SYS_futex, &holder_word, FUTEX_WAIT, word | FUTEX_WAITERS, nullptr);
  }
}

}  // namespace

// What the thread saw as the process died. The thread shares this, since it may outlive the DeathWatch.
struct DeathWatch::AtDeath {
  StatFile stat;
  std::atomic<int> exit_status = 0;
  std::atomic<bool> shared_memory_was_full = false;
};

DeathWatch::DeathWatch(int pid, std::shared_ptr<SharedProcess> shared)
    : pidfd_(static_cast<int>(syscall(kPidfdOpen, pid, 0))), at_death_(std::make_shared<AtDeath>()) {
  at_death_->stat = StatFile(pid);
  const auto watch = [at_death = at_death_, shared = std::move(shared)] {
    AwaitRelease(shared->HolderWord());
    if (const std::optional<ProcStat> stat = at_death->stat.Read()) at_death->exit_status = stat->exit_status;
    at_death->shared_memory_was_full = SharedMemoryIsFull();
  };
  try {
    std::thread(watch).detach();
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): the cause of death then stays unknown
  }
}

uint32_t DeathWatch::Signal() const {
  int status = at_death_->exit_status;
  // The request is PIDFD_GET_INFO.
  PidfdInfo info;
  if (ioctl(pidfd_.get(), _IOWR(0xFF, 11, PidfdInfo), &info) == 0 && (info.mask & PidfdInfo::kExit) != 0) {
    status = info.exit_status;
  } else if (const std::optional<ProcStat> stat = at_death_->stat.Read()) {
    status = stat->exit_status;
  }
  return WIFSIGNALED(status) ? WTERMSIG(status) : 0;
}

bool DeathWatch::SharedMemoryWasFull() const {
  return at_death_->shared_memory_was_full || SharedMemoryIsFull();
}

}  // namespace stallwatch
