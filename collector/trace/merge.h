// Joins the traces of one job's hosts.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "proto/records.pb.h"

namespace stallwatch {

// Called now and then with the share of the input that has been read.
using ProgressSink = std::function<void(double share)>;

// Reads the traces as one stream. Hosts are kept abreast by their steps, not by their clocks. Returns what
// was not there to be read.
absl::StatusOr<std::vector<std::string>> ReadJobTraces(std::span<const std::filesystem::path> traces,
                                                       absl::FunctionRef<void(const pb::Record&)> take,
                                                       const ProgressSink& progress = {});

}  // namespace stallwatch
