// Starts another program, with posix_spawn.
#pragma once

#include <absl/status/statusor.h>
#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

namespace stallwatch {

struct SpawnOptions {
  // The child gets this process's descriptor `from` under the number `to`.
  struct Redirection {
    int from;
    int to;
  };

  std::vector<Redirection> redirections;
  // These descriptors of the child are opened on /dev/null, after the redirections.
  std::vector<int> null_descriptors;
  // The child gets these NAME=VALUE entries, or this process's environment if the field is unset.
  std::optional<std::vector<std::string>> environment;
  // Unless this is set, the child goes on ignoring the signals that this process ignores.
  bool reset_signals = false;
};

// Starts `command`, whose first word is looked up in PATH unless it has a slash, and returns the child's
// process id without waiting for it. The message of an error is the system's reason alone, as strerror gives
// it.
absl::StatusOr<pid_t> Spawn(const std::vector<std::string>& command, const SpawnOptions& options);

}  // namespace stallwatch
