// Wrappers for the calls that wait for a child.
//
// The collector is started as nobody's child, so the kernel gives it to process 1, or to the nearest
// subreaper. In a container that may be the job itself. A job that waits until it has no child left would
// then wait for the collector, which waits for the job. So once the collector is the only child, these calls
// say that there is none. All of this is safe in a signal handler.
#include <dirent.h>
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <charconv>
#include <cstring>

#include "shim/core/spawn.h"
#include "shim/hooks/libc/wrapper.h"

namespace stallwatch::shim {
namespace {

constexpr pid_t kAnyChild = -1;

// Whether the thread has a child other than the collector. The answer is also yes if its list cannot be read.
bool ThreadHasOtherChild(int threads, const char* tid, pid_t collector) {
  const int thread = openat(threads, tid, O_PATH | O_DIRECTORY | O_CLOEXEC);
  const int file = openat(thread, "children", O_RDONLY | O_CLOEXEC);
  char text[32];
  const int64_t size = file >= 0 ? syscall(SYS_read, file, text, sizeof(text)) : -1;
  for (const int descriptor : {thread, file}) {
    if (descriptor >= 0) close(descriptor);
  }
  // A thread that has just ended has passed its children on.
  if (size <= 0) return size < 0 && thread >= 0;
  pid_t first = 0;
  const char* const end = std::from_chars(text, text + size, first).ptr;
  return first != collector || text + size - end > 1;
}

bool HasOtherChild(pid_t collector) {
  const int threads = open("/proc/self/task", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (threads < 0) return true;
  bool has_other = false;
  alignas(dirent64) char entries[512];
  while (!has_other) {
    const int64_t size = syscall(SYS_getdents64, threads, entries, sizeof(entries));
    if (size <= 0) break;
    for (int64_t offset = 0; offset < size && !has_other;) {
      const auto& entry = *reinterpret_cast<const dirent64*>(entries + offset);
      has_other = entry.d_name[0] != '.' && ThreadHasOtherChild(threads, entry.d_name, collector);
      offset += entry.d_reclen;
    }
  }
  close(threads);
  return has_other;
}

// Returns the collector's pid if it is a child of this process, and otherwise 0.
pid_t CollectorChild() {
  if (shared_process == nullptr) return 0;
  const KeptErrno kept;
  const pid_t collector = SpawnedCollector() != 0 ? SpawnedCollector() : shared_process->collector_pid.load();
  siginfo_t unused{};
  const bool is_child = collector > 0 && syscall(SYS_waitid, P_PID, collector, &unused,
                                                 WEXITED | WNOHANG | WNOWAIT, nullptr) == 0;
  return is_child ? collector : 0;
}

// Polls for as long as the collector is a child, because the last real child may go without waking the call,
// if SIGCHLD is ignored or another thread reaps it. `call` takes the options, and returns 0 if no child has
// news.
template <typename Call>
int WaitForAnyChild(int options, Call call) {
  const int saved_errno = errno;
  while (const pid_t collector = CollectorChild()) {
    if (!HasOtherChild(collector)) {
      errno = ECHILD;
      return -1;
    }
    errno = saved_errno;
    if (const int result = call(options | WNOHANG); result != 0 || (options & WNOHANG) != 0) return result;
    constexpr timespec kRest{0, 2 * kMillisecond};
    if (nanosleep(&kRest, nullptr) != 0) return -1;
  }
  return call(options);
}

template <typename Call>
int WaitForChild(bool for_any, int options, Call call) {
  return Wait(wire::WaitKind::kChild, -1,
              [&] { return for_any ? WaitForAnyChild(options, call) : call(options); });
}

}  // namespace

STALLWATCH_LIBC_FUNCTION(wait4, pid_t(pid_t, int*, int, rusage*), nullptr)
STALLWATCH_LIBC_FUNCTION(waitpid, pid_t(pid_t, int*, int), nullptr)
STALLWATCH_LIBC_FUNCTION(waitid, int(idtype_t, id_t, siginfo_t*, int), nullptr)

extern "C" STALLWATCH_EXPORT pid_t waitpid(pid_t pid, int* status, int options) {
  return WaitForChild(pid == kAnyChild, options,
                      [&](int how) { return real_waitpid.Get()(pid, status, how); });
}

extern "C" STALLWATCH_EXPORT pid_t wait(int* status) {
  return WaitForChild(true, 0, [&](int how) { return real_waitpid.Get()(kAnyChild, status, how); });
}

extern "C" STALLWATCH_EXPORT pid_t wait3(int* status, int options, rusage* usage) noexcept {
  return WaitForChild(true, options,
                      [&](int how) { return real_wait4.Get()(kAnyChild, status, how, usage); });
}

extern "C" STALLWATCH_EXPORT pid_t wait4(pid_t pid, int* status, int options, rusage* usage) noexcept {
  return WaitForChild(pid == kAnyChild, options,
                      [&](int how) { return real_wait4.Get()(pid, status, how, usage); });
}

extern "C" STALLWATCH_EXPORT int waitid(idtype_t kind, id_t id, siginfo_t* info, int options) {
  siginfo_t own_info{};
  siginfo_t* const news = info != nullptr ? info : &own_info;
  const int pid = WaitForChild(kind == P_ALL, options, [&](int how) {
    return real_waitid.Get()(kind, id, news, how) == 0 ? news->si_pid : -1;
  });
  return pid < 0 ? -1 : 0;
}

}  // namespace stallwatch::shim
