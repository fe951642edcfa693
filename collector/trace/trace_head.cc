#include "collector/trace/trace_head.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>

#include "collector/base/file.h"
#include "collector/trace/trace_reader.h"

namespace stallwatch {
namespace {

bool IsSpecialFile(const std::filesystem::path& path) {
  std::error_code ignored;
  const std::filesystem::file_status status = std::filesystem::status(path, ignored);
  return std::filesystem::exists(status) && !std::filesystem::is_regular_file(status);
}

}  // namespace

absl::Status CheckTrace(const std::filesystem::path& path) {
  if (IsSpecialFile(path)) return absl::FailedPreconditionError(path.string() + " is not a regular file");
  // TraceReader would take an I/O error for the end of the file, so a byte is read here first.
  if (!ReadRegularFile(path, /*limit=*/1)) return ErrnoError("cannot read " + path.string());
  return TraceReader().Open(path);
}

std::optional<TraceHead> ReadTraceHead(const std::filesystem::path& path, HeadDepth depth) {
  if (IsSpecialFile(path)) return std::nullopt;
  TraceReader reader;
  if (!reader.Open(path).ok()) return std::nullopt;
  const pb::Record* record = reader.Next();
  if (record == nullptr || !record->has_run()) return std::nullopt;
  TraceHead head{.path = path, .run = record->run(), .start_ns = record->time_ns()};
  if (depth == HeadDepth::kRun) return head;

  // A launcher passes for a rank until its children join, so only the last record of each process counts.
  absl::flat_hash_map<uint32_t, pb::Process> processes;
  while (!head.first_step_ns) {
    record = reader.Next();
    if (record == nullptr) break;
    if (record->has_process_info()) processes[record->process()] = record->process_info();
    if (record->has_step() && !record->step().unfinished()) head.first_step_ns = record->time_ns();
  }
  for (const auto& [number, process] : processes)
    head.world_size = std::max(head.world_size, process.world_size());
  for (const auto& [number, process] : processes) {
    if (process.role() == pb::Process::RANK && process.world_size() == head.world_size)
      head.ranks.insert(process.rank());
  }
  return head;
}

}  // namespace stallwatch
