#include "shim/core/complaint.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/uio.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdarg>
#include <cstdio>
#include <cstring>

namespace stallwatch::shim {
namespace {

constinit char reason[1024] = {};
constinit std::atomic<bool> printed{false};

// A file that took the number of a closed stderr is the job's data, and Python opens those close-on-exec.
// A full pipe would block the job, and one without a reader would raise SIGPIPE.
bool StderrTakesLine() {
  pollfd output{.fd = STDERR_FILENO, .events = POLLOUT, .revents = 0};
  return fcntl(STDERR_FILENO, F_GETFD) == 0 && poll(&output, 1, 0) == 1 && output.revents == POLLOUT;
}

}  // namespace

void HoldComplaint(const char* format, ...) {
  if (reason[0] != '\0') return;
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(reason, sizeof(reason), format, arguments);
  va_end(arguments);
}

void Complain() {
  if (reason[0] == '\0') return;
  const bool was_printed = printed.exchange(true);
  if (was_printed) return;
  char prefix[] = "stallwatch: ";
  char newline = '\n';
  const iovec parts[] = {{prefix, sizeof(prefix) - 1}, {reason, std::strlen(reason)}, {&newline, 1}};
  const int saved_errno = errno;
  while (StderrTakesLine() && writev(STDERR_FILENO, parts, 3) < 0 && errno == EINTR) continue;
  errno = saved_errno;
}

}  // namespace stallwatch::shim
