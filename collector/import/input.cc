#include "collector/import/input.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_format.h>

#include <algorithm>

#include "collector/base/file.h"
#include "collector/trace/format.h"
#include "collector/trace/job_traces.h"
#include "collector/trace/merge.h"
#include "collector/trace/run_folder.h"
#include "collector/trace/trace_head.h"

namespace stallwatch {
namespace {

namespace fs = std::filesystem;

// This is also true of a damaged trace, about which the trace's reader has more to say.
bool LooksLikeOwnTrace(const fs::path& path) {
  const std::optional<std::string> start = ReadRegularFile(path, kTraceMagic.size());
  if (!start) return path.extension() == kTraceExtension;  // A pipe can be read only once.
  return start->find("SWT") <= 3 || (!start->empty() && kTraceMagic.starts_with(*start));
}

std::vector<fs::path> JsonFilesIn(const fs::path& folder) {
  std::vector<fs::path> files;
  std::error_code error, ignored;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
    const std::string name = absl::AsciiStrToLower(entry->path().filename().native());
    const bool is_json = name.ends_with(".json") || name.ends_with(".json.gz");
    if (is_json && !name.starts_with('.') && entry->is_regular_file(ignored)) files.push_back(entry->path());
  }
  std::ranges::sort(files);
  return files;
}

absl::StatusOr<Input> WithOtherHosts(const fs::path& trace) {
  Input input{.files = FindJobTraces(trace)};
  for (const fs::path& file : input.files) {
    const absl::Status status = CheckTrace(file);
    if (status.ok()) continue;
    return absl::UnavailableError(
        absl::StrFormat("%s; it may be another host of this job, so name %s to read that host alone",
                        status.message(), trace.string()));
  }
  return input;
}

}  // namespace

absl::StatusOr<Input> FindInput(const fs::path& path) {
  const absl::StatusOr<fs::path> trace = FindTrace(path);
  if (trace.ok() && *trace == path)
    return Input{LooksLikeOwnTrace(path) ? Input::kOwnTrace : Input::kProfilerTrace, {path}};
  if (trace.ok()) return WithOtherHosts(*trace);
  if (!absl::IsNotFound(trace.status())) return trace.status();
  std::vector<fs::path> files = JsonFilesIn(path);
  if (files.empty()) return trace.status();
  return Input{Input::kProfilerTrace, std::move(files)};
}

absl::StatusOr<std::vector<std::string>> ReadInput(const Input& input,
                                                   absl::FunctionRef<void(const pb::Record&)> take,
                                                   const ReadOptions& options) {
  return input.format == Input::kProfilerTrace ? ImportProfilerTraces(input.files, take, options)
                                               : ReadJobTraces(input.files, take, options.progress);
}

}  // namespace stallwatch
