#include "collector/trace/run_folder.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_format.h>
#include <absl/time/time.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <climits>
#include <optional>

#include "collector/common/file.h"
#include "collector/trace/chunk_file.h"
#include "collector/trace/format.h"
#include "collector/trace/trace_head.h"

namespace stallwatch {
namespace {

namespace fs = std::filesystem;

constexpr const char* kTraceName = "trace.swt";
// The hosts of one job start within this, on clocks that differ by less.
constexpr int64_t kLongestStartS = 600;
// A shared file system may keep locks to each host, so another host's job must also have been quiet this
// long.
constexpr auto kQuietTime = std::chrono::minutes(10);

absl::Status Error(std::string_view what, const fs::path& path, const std::error_code& error) {
  return absl::UnavailableError(absl::StrFormat("%s %s: %s", what, path.string(), error.message()));
}

// The trace last written to, in `folder` or up to `depth` folders below it.
std::optional<fs::path> NewestTrace(const fs::path& folder, int depth, std::error_code& error) {
  std::optional<fs::path> newest;
  std::error_code ignored;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
    std::optional<fs::path> trace;
    if (entry->is_regular_file(ignored) && entry->path().extension() == kTraceExtension)
      trace = entry->path();
    if (depth > 0 && entry->is_directory(ignored)) trace = NewestTrace(entry->path(), depth - 1, ignored);
    if (trace && (!newest || fs::last_write_time(*trace, ignored) > fs::last_write_time(*newest, ignored))) {
      newest = trace;
    }
  }
  return newest;
}

bool IsDigits(std::string_view text) {
  return !text.empty() && std::ranges::all_of(text, absl::ascii_isdigit);
}

// As CreateRunFolder names them: 20260131-235959-host-1234.
bool IsRunFolderName(std::string_view name) {
  return name.size() > 16 && IsDigits(name.substr(0, 8)) && name[8] == '-' && IsDigits(name.substr(9, 6)) &&
         name[15] == '-' && IsDigits(name.substr(name.rfind('-') + 1));
}

void RemoveRun(const TraceHead& head) {
  std::error_code error;
  const bool is_quiet = fs::file_time_type::clock::now() - kQuietTime > fs::last_write_time(head.path, error);
  if (IsBeingWritten(head.path) || (head.run.host() != HostName() && !is_quiet)) return;
  for (fs::directory_iterator entry(head.path.parent_path(), error), end; !error && entry != end;
       entry.increment(error)) {
    const fs::path& path = entry->path();
    if (path.extension() == kSegmentExtension && path.stem().stem() == head.path.stem()) unlink(path.c_str());
  }
  unlink(head.path.c_str());
  rmdir(head.path.parent_path().c_str());  // fails if the user has put something there
}

}  // namespace

std::string HostName() {
  char name[HOST_NAME_MAX + 1] = {};
  gethostname(name, HOST_NAME_MAX);
  return name;
}

std::vector<fs::path> ListRuns(const fs::path& runs) {
  std::vector<fs::path> traces;
  std::error_code error, ignored;
  for (fs::directory_iterator entry(runs, error), end; !error && entry != end; entry.increment(error)) {
    if (fs::is_regular_file(entry->path() / kTraceName, ignored))
      traces.push_back(entry->path() / kTraceName);
  }
  std::ranges::sort(traces);
  return traces;
}

void RemoveOldRuns(const fs::path& runs, size_t kept) {
  const std::vector<fs::path> traces = ListRuns(runs);
  if (traces.size() <= kept) return;
  std::vector<TraceHead> heads;
  for (const fs::path& trace : traces) {
    std::error_code ignored;
    if (!IsRunFolderName(trace.parent_path().filename().native()) ||
        fs::is_symlink(trace.parent_path(), ignored)) {
      continue;
    }
    if (std::optional<TraceHead> head = ReadTraceHead(trace, HeadDepth::kRun))
      heads.push_back(*std::move(head));
  }
  std::ranges::sort(heads, std::greater(),
                    [](const TraceHead& head) { return std::pair(head.run.unix_time_s(), head.start_ns); });
  std::vector<std::vector<const pb::Run*>> jobs;
  for (const TraceHead& head : heads) {
    const auto is_peer = [&](const pb::Run* other) {
      return !other->job_id().empty() && other->job_id() == head.run.job_id() &&
             other->host() != head.run.host() &&
             other->unix_time_s() - head.run.unix_time_s() < kLongestStartS;
    };
    const auto job =
        std::ranges::find_if(jobs, [&](const auto& hosts) { return std::ranges::all_of(hosts, is_peer); });
    if (job != jobs.end()) {
      job->push_back(&head.run);
    } else if (jobs.size() < kept) {
      jobs.push_back({&head.run});
    } else {
      RemoveRun(head);
    }
  }
}

absl::StatusOr<fs::path> CreateRunFolder(const fs::path& runs, const pb::Run& run) {
  std::error_code error;
  fs::create_directories(runs, error);
  if (error) return Error("cannot create", runs, error);
  std::string host = run.host().substr(0, run.host().find('.'));
  std::ranges::replace(host, '/', '_');
  const std::string time =
      absl::FormatTime("%Y%m%d-%H%M%S", absl::FromUnixSeconds(run.unix_time_s()), absl::LocalTimeZone());
  const fs::path folder = runs / absl::StrFormat("%s-%s-%d", time, host, getpid());
  if (mkdir(folder.c_str(), 0700) != 0) return ErrnoError("cannot create a folder in " + runs.string());
  return folder / kTraceName;
}

absl::StatusOr<fs::path> FindTrace(const fs::path& path) {
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  if (error) return Error("cannot read", path, error);
  if (!fs::is_directory(status)) return path;
  if (const std::optional<fs::path> trace = NewestTrace(path, /*depth=*/1, error)) return *trace;
  if (error) return Error("cannot read", path, error);
  return absl::NotFoundError(
      absl::StrFormat("%s holds no run; a job leaves one once it begins to train", path.string()));
}

}  // namespace stallwatch
