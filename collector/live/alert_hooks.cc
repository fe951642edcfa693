#include "collector/live/alert_hooks.h"

#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "collector/base/file.h"
#include "collector/base/spawn.h"

namespace stallwatch {

absl::Status AppendAlert(const std::string& file, const std::string& json_line) {
  // Without O_NONBLOCK, opening a FIFO that nobody reads would wait for good.
  const Descriptor out(open(file.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NONBLOCK, 0600));
  if (out && write(out.get(), json_line.data(), json_line.size()) == static_cast<ssize_t>(json_line.size()))
    return absl::OkStatus();
  return ErrnoError("STALLWATCH_ALERTS: cannot write " + file);
}

absl::Status RunAlertCommand(const std::string& command, const std::string& json_line) {
  // The input is a file and not a pipe, so that a command that does not read it cannot block the collector.
  const Descriptor input(memfd_create("alert", MFD_CLOEXEC));
  if (!input || !WriteAll(input.get(), json_line) || lseek(input.get(), 0, SEEK_SET) != 0) {
    return ErrnoError("STALLWATCH_ON_ALERT: cannot prepare the command's input");
  }
  const absl::StatusOr<pid_t> child = Spawn(
      {"/bin/sh", "-c", command},
      {.redirections = {{input.get(), STDIN_FILENO}, {STDERR_FILENO, STDOUT_FILENO}}, .reset_signals = true});
  if (child.ok()) return absl::OkStatus();
  return absl::UnavailableError(
      absl::StrCat("STALLWATCH_ON_ALERT: cannot start /bin/sh: ", child.status().message()));
}

}  // namespace stallwatch
