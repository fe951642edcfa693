#include "collector/trace/run_folder.h"

#include <absl/strings/str_format.h>
#include <absl/time/time.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <optional>
#include <utility>

#include "collector/base/file.h"
#include "collector/base/settings.h"
#include "collector/base/text.h"
#include "collector/trace/format.h"
#include "collector/trace/trace_head.h"

namespace stallwatch {
namespace {

namespace fs = std::filesystem;

constexpr const char* kTraceName = "trace.swt";
constexpr const char* kIgnoreFileName = ".gitignore";
constexpr const char* kTimeFormat = "%Y%m%d-%H%M%S";
constexpr uint64_t kLargeFolderBytes = uint64_t{1} << 30;

// A folder's name has the local time of the job, whose time zone may not be ours, as in a container.
constexpr int64_t kMaxAheadOfUtcS = 14 * 3600;
constexpr int64_t kMaxBehindUtcS = 12 * 3600;
constexpr int64_t kTimeZoneStepS = 15 * 60;
// A file server stamps files by its own clock.
constexpr int64_t kMaxClockErrorS = 5 * 60;

absl::Status Error(std::string_view what, const fs::path& path, const std::error_code& error) {
  return absl::UnavailableError(absl::StrFormat("%s %s: %s", what, path.string(), error.message()));
}

std::vector<fs::directory_entry> ListFolder(const fs::path& folder, std::error_code& error) {
  std::vector<fs::directory_entry> entries;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error))
    entries.push_back(*entry);
  return entries;
}

// Returns the time in a name such as 20260131-235959-host-1234, read as if it were UTC.
std::optional<int64_t> TimeInName(const fs::path& folder) {
  const std::string name = folder.filename();
  absl::CivilSecond time;
  if (name.size() < 17 || name[8] != '-' || name[15] != '-') return std::nullopt;
  const std::string text =
      absl::StrFormat("%s-%s-%sT%s:%s:%s", name.substr(0, 4), name.substr(4, 2), name.substr(6, 2),
                      name.substr(9, 2), name.substr(11, 2), name.substr(13, 2));
  if (!absl::ParseCivilTime(text, &time)) return std::nullopt;
  return time - absl::CivilSecond(1970);
}

bool IsOwnFile(const fs::path& file) {
  return file.extension() == kTraceExtension || file.extension() == kSegmentExtension ||
         file.filename() == kIgnoreFileName || file.filename() == kStacksRequestName;
}

// A folder is a run's if it has a trace, or if it is named as we name them and cannot be read or has lost its
// trace. Other programs name their output by the time too, so a folder that holds only foreign files does not
// count.
bool IsRunFolder(const fs::path& folder) {
  std::error_code error;
  if (fs::exists(fs::symlink_status(folder / kTraceName, error))) return true;
  if (!TimeInName(folder) || error == std::errc::not_a_directory) return false;
  const std::vector<fs::directory_entry> entries = ListFolder(folder, error);
  return entries.empty() || std::ranges::any_of(entries, IsOwnFile, &fs::directory_entry::path);
}

// Returns the traces that are among the entries or directly inside one, under any name, since a copy may have
// been renamed. `problem` is set if a folder could not be searched.
std::vector<fs::path> TracesAmong(const std::vector<fs::directory_entry>& entries, absl::Status& problem) {
  std::vector<fs::path> traces;
  std::error_code error;
  const auto add_if_trace = [&](const fs::directory_entry& entry) {
    std::error_code ignored;
    if (entry.path().extension() == kTraceExtension && !entry.is_directory(ignored))
      traces.push_back(entry.path());
  };
  for (const fs::directory_entry& entry : entries) {
    const size_t before = traces.size();
    add_if_trace(entry);
    std::ranges::for_each(ListFolder(entry.path(), error), add_if_trace);
    if (error == std::errc::permission_denied) problem.Update(Error("cannot read", entry.path(), error));
    if (traces.size() == before && IsRunFolder(entry.path())) traces.push_back(entry.path() / kTraceName);
  }
  return traces;
}

// Returns the trace whose run began last, by the start that each trace records. Modification times cannot
// tell that: an older job may still be writing, and copying a folder sets them all anew.
fs::path LastToBegin(std::vector<fs::path> traces) {
  const auto latest_possible_start = [](const fs::path& trace) {
    const std::optional<int64_t> named = TimeInName(trace.parent_path());
    return named ? *named + kMaxBehindUtcS : INT64_MAX;
  };
  std::vector<std::pair<int64_t, fs::path>> by_name;
  by_name.reserve(traces.size());
  for (fs::path& trace : traces) by_name.emplace_back(latest_possible_start(trace), std::move(trace));
  std::ranges::sort(by_name, std::greater());

  fs::path newest;
  std::pair<int64_t, uint64_t> newest_start = {INT64_MIN, 0};
  for (const auto& [latest_start_s, trace] : by_name) {
    // The names spare us from opening the traces of earlier days.
    if (latest_start_s < newest_start.first) break;
    const std::optional<TraceHead> head = ReadTraceHead(trace, HeadDepth::kRun);
    const std::pair start = head ? std::pair(head->run.unix_time_s(), head->start_ns)
                                 : std::pair(EstimateStartTime(trace), UINT64_MAX);
    if (!newest.empty() && start <= newest_start) continue;
    newest = trace;
    newest_start = start;
  }
  return newest;
}

// Writes a .gitignore unless there is one. A failure is not reported, since writing the trace will fail too,
// and that is.
void WriteIgnoreFile(const fs::path& folder, std::string_view patterns) {
  const Descriptor file(
      open((folder / kIgnoreFileName).c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644));
  if (file)
    WriteAll(file.get(), absl::StrFormat("# Written by stallwatch.\n/%s\n%s", kIgnoreFileName, patterns));
}

uint64_t SizeOfFile(const fs::directory_entry& entry) {
  std::error_code error;
  const uint64_t size = entry.file_size(error);
  return error ? 0 : size;
}

}  // namespace

std::string HostName() {
  char name[HOST_NAME_MAX + 1] = {};
  gethostname(name, HOST_NAME_MAX);
  return name;
}

absl::StatusOr<fs::path> CreateRunFolder(const fs::path& runs, const pb::Run& run) {
  std::error_code error;
  fs::create_directories(runs, error);
  if (error) return Error("cannot create", runs, error);
  std::string host = run.host().substr(0, run.host().find('.'));
  std::ranges::replace(host, '/', '_');
  const std::string time =
      absl::FormatTime(kTimeFormat, absl::FromUnixSeconds(run.unix_time_s()), absl::LocalTimeZone());
  const std::string name = absl::StrFormat("%s-%s-%d", time, host, getpid());
  // Containers that start together may have the same host name and the same pid.
  fs::path folder = runs / name;
  for (int copy = 2; mkdir(folder.c_str(), 0700) != 0; ++copy) {
    if (errno != EEXIST) return ErrnoError("cannot create a folder in " + runs.string());
    folder = runs / absl::StrFormat("%s.%d", name, copy);
  }
  // The patterns name only our own files, so that git still shows whatever the user keeps beside them.
  WriteIgnoreFile(folder,
                  absl::StrFormat("/%s\n/*%s\n/%s\n", kTraceName, kSegmentExtension, kStacksRequestName));
  // The file in the folder of runs also covers the runs that git may not look into, because another user made
  // them.
  if (runs.filename() == Settings().folder) WriteIgnoreFile(runs, "/[0-9]*-[0-9]*-*/\n");
  return folder / kTraceName;
}

std::string LargeFolderNotice(const fs::path& runs) {
  uint64_t bytes = 0;
  std::error_code ignored;
  for (const fs::directory_entry& entry : ListFolder(runs, ignored)) {
    if (IsOwnFile(entry.path())) bytes += SizeOfFile(entry);
    if (!IsRunFolder(entry.path())) continue;
    for (const fs::directory_entry& file : ListFolder(entry.path(), ignored)) bytes += SizeOfFile(file);
  }
  if (bytes <= kLargeFolderBytes) return "";
  return absl::StrFormat(
      "stallwatch: %s holds %s; no run is ever deleted, so remove those that you do not need\n",
      Printable(runs.string()), FormatBytes(bytes));
}

std::vector<fs::path> ListRuns(const fs::path& runs) {
  std::vector<fs::path> traces;
  std::error_code ignored;
  for (const fs::directory_entry& entry : ListFolder(runs, ignored)) {
    if (IsRunFolder(entry.path())) traces.push_back(entry.path() / kTraceName);
  }
  std::ranges::sort(traces);
  return traces;
}

int64_t EstimateStartTime(const fs::path& trace) {
  const std::optional<int64_t> named = TimeInName(trace.parent_path());
  struct stat status{};
  bool has_status = false;
  if (!named) has_status = lstat(trace.c_str(), &status) == 0;
  if (!has_status) has_status = lstat(trace.parent_path().c_str(), &status) == 0;
  if (!named) return has_status ? status.st_mtime : INT64_MAX;
  // The folder was last changed after the run began, which rules out the time zones that would make it later.
  int64_t start = *named + kMaxBehindUtcS;
  while (has_status && start > status.st_mtime + kMaxClockErrorS && start > *named - kMaxAheadOfUtcS)
    start -= kTimeZoneStepS;
  return start;
}

absl::StatusOr<fs::path> FindTrace(const fs::path& path) {
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  if (error) return Error("cannot read", path, error);
  if (!fs::is_directory(status)) return path;
  const std::vector<fs::directory_entry> entries = ListFolder(path, error);
  if (error) return Error("cannot read", path, error);
  absl::Status problem;
  std::vector<fs::path> traces = TracesAmong(entries, problem);
  if (traces.empty() && IsRunFolder(fs::canonical(path, error))) traces.push_back(path / kTraceName);
  if (traces.empty() && !problem.ok()) return absl::NotFoundError(problem.message());
  if (traces.empty()) {
    return absl::NotFoundError(
        absl::StrFormat("%s holds no run; a job leaves one once it begins to train", path.string()));
  }
  fs::path newest = LastToBegin(std::move(traces));
  if (absl::Status readable = CheckTrace(newest); !readable.ok()) return readable;
  return newest;
}

}  // namespace stallwatch
