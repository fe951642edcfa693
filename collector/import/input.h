// What the offline commands read: stallwatch's own traces or the PyTorch profiler's, told apart by their
// content.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include <filesystem>
#include <string>
#include <vector>

#include "collector/import/profiler_import.h"

namespace stallwatch {

struct Input {
  enum Format { kOwnTrace, kProfilerTrace };

  Format format = kOwnTrace;
  std::vector<std::filesystem::path> files;  // one for each host, or from the profiler for each rank
};

// `path` is a trace file, which stands alone; a run's folder or a folder of runs, which brings in the job's
// other hosts; or a folder of profiler traces.
absl::StatusOr<Input> FindInput(const std::filesystem::path& path);

// Returns what was not there to be read.
absl::StatusOr<std::vector<std::string>> ReadInput(const Input& input,
                                                   absl::FunctionRef<void(const pb::Record&)> take,
                                                   const ReadOptions& options = {});

}  // namespace stallwatch
