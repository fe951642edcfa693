#include "collector/base/spawn.h"

#include <fcntl.h>
#include <spawn.h>
#include <unistd.h>

#include <csignal>
#include <cstring>

namespace stallwatch {
namespace {

// Returns the array that exec takes: pointers into `strings`, and then a null pointer.
std::vector<char*> NullTerminatedPointers(const std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (const std::string& text : strings) pointers.push_back(const_cast<char*>(text.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

}  // namespace

absl::StatusOr<pid_t> Spawn(const std::vector<std::string>& command, const SpawnOptions& options) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (const SpawnOptions::Redirection& redirection : options.redirections)
    posix_spawn_file_actions_adddup2(&actions, redirection.from, redirection.to);
  for (const int descriptor : options.null_descriptors)
    posix_spawn_file_actions_addopen(&actions, descriptor, "/dev/null", O_RDWR, 0);

  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  if (options.reset_signals) {
    sigset_t all;
    sigfillset(&all);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGDEF);
  }

  const std::vector<char*> arguments = NullTerminatedPointers(command);
  std::vector<char*> variables;
  if (options.environment) variables = NullTerminatedPointers(*options.environment);
  pid_t pid = 0;
  const int error = posix_spawnp(&pid, command.front().c_str(), &actions, &attributes, arguments.data(),
                                 options.environment ? variables.data() : environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) return absl::UnavailableError(std::strerror(error));
  return pid;
}

}  // namespace stallwatch
