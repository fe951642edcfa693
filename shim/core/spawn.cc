#include "shim/core/spawn.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sched.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <span>
#include <string_view>
#include <tuple>

#include "proto/shared_memory.h"
#include "shim/core/complaint.h"

namespace stallwatch::shim {
namespace {

constexpr char kCollectorName[] = "stallwatch-collector";

// The shim's own path is resolved at load, because LD_PRELOAD may be relative and the job may change
// directory.
constinit char library_path[PATH_MAX] = {};

// A relative folder for runs is relative to where the job was started, whatever the job does before it
// imports PyTorch.
constinit char starting_folder[PATH_MAX] = {};
constinit pid_t spawned_collector = 0;

[[gnu::constructor]] void RememberPaths() {
  if (getcwd(starting_folder, sizeof(starting_folder)) == nullptr) starting_folder[0] = '\0';
  Dl_info library;
  if (dladdr(library_path, &library) == 0) return;
  if (library.dli_fname[0] == '/' || realpath(library.dli_fname, library_path) == nullptr) {
    std::snprintf(library_path, sizeof(library_path), "%s", library.dli_fname);
  }
}

// The collector lies beside the library in a build folder, and under libexec once installed.
bool FindCollector(std::span<char> path) {
  char folder[PATH_MAX];
  if (realpath(library_path, folder) == nullptr) std::memcpy(folder, library_path, sizeof(folder));
  if (char* slash = std::strrchr(folder, '/')) *slash = '\0';
  for (const char* place : {".", STALLWATCH_LIBEXEC_FROM_LIB}) {
    std::snprintf(path.data(), path.size(), "%s/%s/%s", folder, place, kCollectorName);
    if (access(path.data(), F_OK) == 0) return true;
  }
  HoldComplaint("not watching: %s is missing from %s; install it with the library", kCollectorName, folder);
  return false;
}

// Returns an array that the caller frees, or null if there is no memory.
char** EnvironmentWithoutPreload() {
  size_t count = 0;
  while (environ != nullptr && environ[count] != nullptr) ++count;
  auto** kept = static_cast<char**>(std::calloc(count + 1, sizeof(char*)));
  for (size_t from = 0, to = 0; kept != nullptr && from < count; ++from) {
    if (!std::string_view(environ[from]).starts_with("LD_PRELOAD=")) kept[to++] = environ[from];
  }
  return kept;
}

struct SpawnRequest {
  char path[PATH_MAX + 64];
  char** environment;
  posix_spawn_file_actions_t descriptors;
  posix_spawnattr_t attributes;
  int error;
};

int SpawnAndExit(void* data) {
  auto& request = *static_cast<SpawnRequest*>(data);
  char* arguments[] = {request.path, nullptr};
  // The go-between has a working folder of its own. If the starting one is gone, the present one serves.
  std::ignore = chdir(starting_folder);
  request.error = posix_spawn(&spawned_collector, request.path, &request.descriptors, &request.attributes,
                              arguments, request.environment);
  return 0;
}

// The go-between shares our memory and has no exit signal: no page tables are copied, no fork handlers run,
// and the job sees neither a SIGCHLD nor a child.
void SpawnThroughGoBetween(SpawnRequest& request) {
  alignas(64) static char stack[64 << 10];
  sigset_t all;
  sigset_t saved;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &saved);
  const pid_t go_between = clone(SpawnAndExit, stack + sizeof(stack), CLONE_VM | CLONE_VFORK, &request);
  if (go_between < 0) {
    request.error = errno;
  } else {
    waitpid(go_between, nullptr, __WCLONE);
  }
  pthread_sigmask(SIG_SETMASK, &saved, nullptr);
}

}  // namespace

pid_t SpawnedCollector() { return spawned_collector; }

bool SpawnCollector(int listener) {
  SpawnRequest request{};
  if (!FindCollector(request.path)) return false;
  request.environment = EnvironmentWithoutPreload();

  // The listener is copied to a number above its target, since dup2 onto itself would leave it close-on-exec.
  const int copy = fcntl(listener, F_DUPFD_CLOEXEC, kListenerDescriptor + 1);
  posix_spawn_file_actions_init(&request.descriptors);
  request.error =
      copy < 0 ? errno : posix_spawn_file_actions_adddup2(&request.descriptors, copy, kListenerDescriptor);
  sigset_t none;
  sigemptyset(&none);
  posix_spawnattr_init(&request.attributes);
  posix_spawnattr_setsigmask(&request.attributes, &none);
  // In a session of its own, Ctrl-C and Ctrl-Z reach the job and not the collector.
  posix_spawnattr_setflags(&request.attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK);

  if (request.error == 0) SpawnThroughGoBetween(request);

  posix_spawnattr_destroy(&request.attributes);
  posix_spawn_file_actions_destroy(&request.descriptors);
  std::free(static_cast<void*>(request.environment));
  if (copy >= 0) close(copy);
  if (request.error != 0)
    HoldComplaint("not watching: cannot start %s: %s", request.path, std::strerror(request.error));
  return request.error == 0;
}

}  // namespace stallwatch::shim
