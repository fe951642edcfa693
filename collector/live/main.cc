// The program stallwatch-collector. The shim starts it, and hands it the socket on which the job's processes
// join.
//
// The collector inherits the job's descriptors and gets the signals that are meant for the job. Before its
// loop begins, it lets go of the former and guards against the latter, so that it neither holds the job up
// nor dies before it.
#include <fcntl.h>
#include <malloc.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <vector>

#include "collector/live/run_collector.h"
#include "proto/shared_memory.h"

namespace stallwatch {
namespace {

std::atomic<bool> asked_to_end = false;

// This checks the socket's type and not SO_ACCEPTCONN, which older releases of gVisor answer wrongly for
// these sockets.
bool HasListener() {
  int type = 0;
  socklen_t size = sizeof(type);
  return getsockopt(kListenerDescriptor, SOL_SOCKET, SO_TYPE, &type, &size) == 0 && type == SOCK_SEQPACKET;
}

// Any other descriptor of the job's would keep its pipes from closing and its locks from being released.
void KeepOnlyStderrAndListener() {
  std::vector<int> inherited;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd", error)) {
    inherited.push_back(static_cast<int>(std::strtol(entry.path().filename().c_str(), nullptr, 10)));
  }
  for (const int descriptor : inherited) {
    if (descriptor != STDERR_FILENO && descriptor != kListenerDescriptor) close(descriptor);
  }
  // The standard descriptors that are closed get /dev/null, so that no file of ours takes their numbers.
  for (int null = 0; null >= 0 && null <= STDERR_FILENO;) {
    null = open("/dev/null", O_RDWR);
    if (null > STDERR_FILENO) close(null);
  }
  fcntl(kListenerDescriptor, F_SETFD, FD_CLOEXEC);
}

// Raises the limit on descriptors as far as it goes, since each watched process takes a few.
void AllowAllDescriptors() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

void SetUpSignals() {
  // A scheduler warns every process of a job with SIGUSR1 or SIGUSR2.
  for (const int ignored : {SIGPIPE, SIGCHLD, SIGXFSZ, SIGHUP, SIGUSR1, SIGUSR2})
    std::signal(ignored, SIG_IGN);
  for (const int request : {SIGTERM, SIGINT}) std::signal(request, [](int) { asked_to_end = true; });
}

}  // namespace
}  // namespace stallwatch

int main() {
  using namespace stallwatch;
  if (!HasListener()) {
    std::fputs(
        "stallwatch-collector is started by libstallwatch.so; try `stallwatch run -- python train.py`\n",
        stderr);
    return 2;
  }
  KeepOnlyStderrAndListener();
  AllowAllDescriptors();
  SetUpSignals();
  // The helper threads allocate little, and an arena for each would only hold on to memory.
  mallopt(M_ARENA_MAX, 1);
  RunCollector(asked_to_end);
}
