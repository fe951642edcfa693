// What the commands that read a finished run share.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include <chrono>
#include <ostream>
#include <string>
#include <vector>

#include "collector/render/run_data.h"
#include "tools/stallwatch/commands.h"

namespace stallwatch {

// `options`, followed by --steps and --rank.
std::vector<Option> WithSelectionOptions(std::vector<Option> options);
absl::StatusOr<Selection> SelectionOf(const Arguments& arguments);

// A line on standard error while a read is long, if that is a terminal.
class ProgressLine {
 public:
  ProgressLine() = default;
  ProgressLine(const ProgressLine&) = delete;
  ~ProgressLine();

  ProgressSink Sink();

 private:
  std::chrono::steady_clock::time_point last_ = std::chrono::steady_clock::now();
  bool shown_ = false;
};

// Finds the run at `path`, and reads it with a ProgressLine.
absl::StatusOr<Input> ReadRun(const std::string& path, RunData& run);

// `path` is "-" for standard output. A file is replaced only once `write` has succeeded, and never if it is a
// trace.
absl::Status WriteOutput(const std::string& path, const Input& input,
                         absl::FunctionRef<absl::Status(std::ostream&)> write);

}  // namespace stallwatch
