// Reads the traces of one job's hosts as a single stream of records, so that the detectors can compare ranks
// across hosts.
//
// Each host stamps its records with its own monotonic clock, which has an arbitrary origin and drifts. What
// the hosts do share is their steps, since ranks that exchange gradients end each step at about the same
// moment. Each host therefore gets an offset that makes all first steps end together, and the records are
// interleaved by their times plus that offset. Without a step, the starts of the runs are lined up instead.
//
// Drift is corrected at each later step, by moving a host that ends the step late back towards the host that
// ended it first. The hazard is to mistake a slow host for a fast clock, so one correction is at most 0.1% of
// the step's duration. The offsets only decide the order: records keep their own hosts' times.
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

// A ProgressSink is called now and then with the share of the input that has been read.
using ProgressSink = std::function<void(double share)>;

// Passes each record of the joined stream to `take`. Returns a warning for each trace of which a part is
// missing, or an error if a trace cannot be opened.
absl::StatusOr<std::vector<std::string>> ReadJobTraces(std::span<const std::filesystem::path> traces,
                                                       absl::FunctionRef<void(const pb::Record&)> take,
                                                       const ProgressSink& progress = {});

}  // namespace stallwatch
