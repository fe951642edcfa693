// Reads PyTorch profiler traces as the records of one job, so that the same timeline and detectors judge
// them.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "collector/trace/merge.h"
#include "proto/records.pb.h"

namespace stallwatch {

struct ReadOptions {
  // Whether a profiler trace also gives a record for every kernel and range.
  bool with_detail = false;
  ProgressSink progress;
};

// Takes a file for each rank. Returns what could not be read; it is an error only if no file could.
absl::StatusOr<std::vector<std::string>> ImportProfilerTraces(std::span<const std::filesystem::path> files,
                                                              absl::FunctionRef<void(const pb::Record&)> take,
                                                              const ReadOptions& options = {});

}  // namespace stallwatch
