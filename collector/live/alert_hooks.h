// Passes an alert on for an unattended job: to a file, and to a command.
#pragma once

#include <absl/status/status.h>

#include <string>

namespace stallwatch {

// In one write, so that several jobs can share the file.
absl::Status AppendAlert(const std::string& file, const std::string& json_line);

// The alert goes to the command's standard input, and never into its text. Does not wait for it.
absl::Status RunAlertCommand(const std::string& command, const std::string& json_line);

}  // namespace stallwatch
