#include "collector/live/alert_hooks.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>

#include "collector/base/file.h"

namespace stallwatch {

absl::Status AppendAlert(const std::string& file, const std::string& json_line) {
  // Non-blocking, for a FIFO that nobody reads.
  const Descriptor out(open(file.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NONBLOCK, 0600));
  if (out && write(out.get(), json_line.data(), json_line.size()) == static_cast<ssize_t>(json_line.size()))
    return absl::OkStatus();
  return ErrnoError("STALLWATCH_ALERTS: cannot write " + file);
}

absl::Status RunAlertCommand(const std::string& command, const std::string& json_line) {
  // A file, so that a command that does not read cannot hold us up.
  const Descriptor input(memfd_create("alert", MFD_CLOEXEC));
  if (!input || !WriteAll(input.get(), json_line) || lseek(input.get(), 0, SEEK_SET) != 0) {
    return ErrnoError("STALLWATCH_ON_ALERT: cannot prepare the command's input");
  }
  posix_spawn_file_actions_t descriptors;
  posix_spawn_file_actions_init(&descriptors);
  posix_spawn_file_actions_adddup2(&descriptors, input.get(), STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&descriptors, STDERR_FILENO, STDOUT_FILENO);
  sigset_t all;
  sigfillset(&all);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigdefault(&attributes, &all);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGDEF);
  std::array<std::string, 3> words = {"/bin/sh", "-c", command};
  char* arguments[] = {words[0].data(), words[1].data(), words[2].data(), nullptr};
  pid_t pid = 0;
  const int error = posix_spawn(&pid, arguments[0], &descriptors, &attributes, arguments, environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&descriptors);
  errno = error;
  return error == 0 ? absl::OkStatus() : ErrnoError("STALLWATCH_ON_ALERT: cannot start /bin/sh");
}

}  // namespace stallwatch
