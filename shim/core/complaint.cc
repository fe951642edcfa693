#include "shim/core/complaint.h"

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

}  // namespace

void HoldComplaint(const char* format, ...) {
  if (reason[0] != '\0') return;
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(reason, sizeof(reason), format, arguments);
  va_end(arguments);
}

void Complain() {
  if (reason[0] == '\0' || printed.exchange(true)) return;
  char prefix[] = "stallwatch: ";
  char newline = '\n';
  const iovec parts[] = {{prefix, sizeof(prefix) - 1}, {reason, std::strlen(reason)}, {&newline, 1}};
  while (writev(STDERR_FILENO, parts, 3) < 0 && errno == EINTR) continue;
}

}  // namespace stallwatch::shim
