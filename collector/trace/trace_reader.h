#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include <filesystem>
#include <string>

#include "proto/records.pb.h"

namespace stallwatch {

// Hands over every record up to the last whole chunk. Returns what kept it from reading further, or "" if
// nothing did. A file with no whole chunk is an error.
absl::StatusOr<std::string> ReadTrace(const std::filesystem::path& path,
                                      absl::FunctionRef<void(const pb::Record&)> take);

}  // namespace stallwatch
