// Passes an alert on for an unattended job: to the file in STALLWATCH_ALERTS, and to the command in
// STALLWATCH_ON_ALERT.
#pragma once

#include <absl/status/status.h>

#include <string>

namespace stallwatch {

// Appends the line in one write, so that several jobs can share the file.
absl::Status AppendAlert(const std::string& file, const std::string& json_line);

// Starts the shell command, and does not wait for it. The alert goes to the command's standard input and
// never into its text, where a shell would interpret what the job wrote.
absl::Status RunAlertCommand(const std::string& command, const std::string& json_line);

}  // namespace stallwatch
