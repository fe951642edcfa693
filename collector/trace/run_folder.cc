#include "collector/trace/run_folder.h"

#include <absl/strings/str_format.h>
#include <absl/time/time.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <optional>

#include "collector/common/file.h"
#include "collector/trace/format.h"

namespace stallwatch {
namespace {

namespace fs = std::filesystem;

absl::Status Error(std::string_view what, const fs::path& path, const std::error_code& error) {
  return absl::UnavailableError(absl::StrFormat("%s %s: %s", what, path.string(), error.message()));
}

// The trace last written to, in `folder` or up to `depth` folders below it.
std::optional<fs::path> NewestTrace(const fs::path& folder, int depth, std::error_code& error) {
  std::optional<fs::path> newest;
  std::error_code ignored;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
    std::optional<fs::path> trace;
    if (entry->is_regular_file(ignored) && entry->path().extension() == kTraceExtension) trace = entry->path();
    if (depth > 0 && entry->is_directory(ignored)) trace = NewestTrace(entry->path(), depth - 1, ignored);
    if (trace && (!newest || fs::last_write_time(*trace, ignored) > fs::last_write_time(*newest, ignored))) {
      newest = trace;
    }
  }
  return newest;
}

}  // namespace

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
  return folder / ("trace" + std::string(kTraceExtension));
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
