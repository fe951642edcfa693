// Makes the folder that holds a run's trace, and finds runs again for the offline commands.
//
// The folder of runs is shared with the user's own files and with other jobs, some of which may still be
// running. Nothing here deletes or replaces a file. A run that cannot be read still counts as a run, because
// skipping it would give the user a report on an older job in place of an error.
#pragma once

#include <absl/status/statusor.h>

#include <filesystem>
#include <string>
#include <vector>

#include "proto/records.pb.h"

namespace stallwatch {

// Returns this machine's name, as a Run record holds it.
std::string HostName();

// Creates a new folder for the run under `runs`, readable by this user alone and ignored by git. Returns the
// path for its trace.
absl::StatusOr<std::filesystem::path> CreateRunFolder(const std::filesystem::path& runs, const pb::Run& run);

// Returns a whole line for stderr if the runs take more than 1 GiB, and otherwise "". This opens no trace,
// but it blocks if the file system does.
std::string LargeFolderNotice(const std::filesystem::path& runs);

// Returns the path of each run's trace in a folder of runs, even where the trace is missing or cannot be
// read.
std::vector<std::filesystem::path> ListRuns(const std::filesystem::path& runs);

// Estimates the Unix time at which a run began, for a run whose trace cannot be read. In doubt the estimate
// errs late, so that such a run is not passed over for an older one.
int64_t EstimateStartTime(const std::filesystem::path& trace);

// Returns the trace that `path` stands for. `path` is a trace, a run's folder, or a folder of runs, in which
// case the run that began last is meant. Fails if that run cannot be read. The error is NotFound only if no
// run was found at all.
absl::StatusOr<std::filesystem::path> FindTrace(const std::filesystem::path& path);

}  // namespace stallwatch
