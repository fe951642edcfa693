// Reads only the start of a trace, to learn when its run began and which ranks it has.
//
// Finding the newest run, or the other hosts of a job, means looking at many traces, and reading each whole
// would be too slow. These are files that the user did not name, so one may be a FIFO, on which opening would
// block for ever. Only regular files are opened.
#pragma once

#include <absl/container/btree_set.h>
#include <absl/status/status.h>

#include <cstdint>
#include <filesystem>
#include <optional>

#include "proto/records.pb.h"

namespace stallwatch {

struct TraceHead {
  std::filesystem::path path;
  pb::Run run;
  uint64_t start_ns = 0;
  // The remaining fields are set only with HeadDepth::kFirstStep.
  absl::btree_set<uint32_t> ranks;
  uint32_t world_size = 0;
  std::optional<uint64_t> first_step_ns;  // when the first step ended
};

enum class HeadDepth { kRun, kFirstStep };

// Returns why a trace that was found in a folder cannot be read, or OK.
absl::Status CheckTrace(const std::filesystem::path& path);

// Returns nothing if the file is not a readable trace.
std::optional<TraceHead> ReadTraceHead(const std::filesystem::path& path, HeadDepth depth);

}  // namespace stallwatch
