// What the start of a trace tells about its run.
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
  // With HeadDepth::kFirstStep:
  absl::btree_set<uint32_t> ranks;
  uint32_t world_size = 0;
  std::optional<uint64_t> first_step_ns;  // its end
};

enum class HeadDepth { kRun, kFirstStep };

// Says why a trace that was found in a folder cannot be read. Unlike a reader, it does not wait on a FIFO.
absl::Status CheckTrace(const std::filesystem::path& path);

// Nothing if the file is no readable trace.
std::optional<TraceHead> ReadTraceHead(const std::filesystem::path& path, HeadDepth depth);

}  // namespace stallwatch
