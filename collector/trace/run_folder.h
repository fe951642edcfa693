// Each run has a folder of its own, with its trace in it. No run is ever deleted.
#pragma once

#include <absl/status/statusor.h>

#include <filesystem>
#include <string>
#include <vector>

#include "proto/records.pb.h"

namespace stallwatch {

// As a Run record has it.
std::string HostName();

// Creates a new folder for the run under `runs`, readable by this user alone and ignored by git. Returns the
// path for its trace.
absl::StatusOr<std::filesystem::path> CreateRunFolder(const std::filesystem::path& runs, const pb::Run& run);

// A whole line for stderr once the runs take more than 1 GiB, and otherwise "". It opens no trace, but it
// blocks if the file system does.
std::string LargeFolderNotice(const std::filesystem::path& runs);

// The traces of the runs in a folder of runs, also those that are missing or cannot be read.
std::vector<std::filesystem::path> ListRuns(const std::filesystem::path& runs);

// When a run began whose trace cannot be read, as Unix time. In doubt it errs late, so that such a run is not
// passed over for an older one.
int64_t EstimateStartTime(const std::filesystem::path& trace);

// `path` is a trace, a run's folder, or a folder of runs, of which the one that began last is meant. It is an
// error if that run cannot be read. The error is NotFound only if no run was found at all.
absl::StatusOr<std::filesystem::path> FindTrace(const std::filesystem::path& path);

}  // namespace stallwatch
