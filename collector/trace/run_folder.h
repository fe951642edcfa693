// Each run has a folder of its own, with its trace in it.
#pragma once

#include <absl/status/statusor.h>

#include <filesystem>
#include <string>
#include <vector>

#include "proto/records.pb.h"

namespace stallwatch {

// As a Run record has it.
std::string HostName();

// Creates the run's folder under `runs`, readable by this user alone. Returns the path for its trace.
absl::StatusOr<std::filesystem::path> CreateRunFolder(const std::filesystem::path& runs, const pb::Run& run);

inline constexpr size_t kRunsInDefaultFolder = 20;

// Removes all but the newest `kept` runs, where a job's hosts count as one. It spares a running job's, a
// folder that was renamed, and any file that stallwatch did not write.
void RemoveOldRuns(const std::filesystem::path& runs, size_t kept = kRunsInDefaultFolder);

// The traces of the runs in a folder of runs.
std::vector<std::filesystem::path> ListRuns(const std::filesystem::path& runs);

// `path` is a trace, a run's folder, or a folder of runs, of which the newest is meant.
absl::StatusOr<std::filesystem::path> FindTrace(const std::filesystem::path& path);

}  // namespace stallwatch
