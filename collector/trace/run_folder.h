// Each run has a folder of its own, with its trace in it.
#pragma once

#include <absl/status/statusor.h>

#include <filesystem>

#include "proto/records.pb.h"

namespace stallwatch {

// Creates the run's folder under `runs`, readable by this user alone. Returns the path for its trace.
absl::StatusOr<std::filesystem::path> CreateRunFolder(const std::filesystem::path& runs, const pb::Run& run);

// `path` is a trace, a run's folder, or a folder of runs, of which the newest is meant.
absl::StatusOr<std::filesystem::path> FindTrace(const std::filesystem::path& path);

}  // namespace stallwatch
