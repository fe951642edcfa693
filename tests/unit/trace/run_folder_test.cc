#include "collector/trace/run_folder.h"

#include <absl/time/time.h>
#include <sys/stat.h>

#include <chrono>
#include <ctime>

#include "collector/import/input.h"
#include "collector/trace/trace_writer.h"
#include "tests/unit/catch.h"
#include "tests/unit/scratch.h"

namespace stallwatch {
namespace {

namespace fs = std::filesystem;

fs::path WriteRun(const fs::path& runs, int64_t unix_time_s, uint64_t start_ns = 1) {
  pb::Record record;
  record.set_time_ns(start_ns);
  record.mutable_run()->set_host("host");
  record.mutable_run()->set_unix_time_s(unix_time_s);
  const absl::StatusOr<fs::path> trace = CreateRunFolder(runs, record.run());
  REQUIRE(trace.ok());
  TraceWriter writer;
  writer.Add(record);
  REQUIRE(writer.Open(*trace).ok());
  return *trace;
}

// The path of the trace that the commands would read, or their error.
std::string Newest(const fs::path& runs) {
  const absl::StatusOr<Input> input = FindInput(runs);
  return input.ok() ? input->files.at(0).string() : std::string(input.status().message());
}

// Gives the run's folder the name that a job in another time zone would have given it.
fs::path MoveToTimeZone(const fs::path& trace, int64_t unix_time_s, int hours) {
  const std::string time = absl::FormatTime("%Y%m%d-%H%M%S", absl::FromUnixSeconds(unix_time_s),
                                            absl::FixedTimeZone(hours * 3600));
  const fs::path folder = trace.parent_path().parent_path() / (time + "-elsewhere-1");
  fs::rename(trace.parent_path(), folder);
  return folder / trace.filename();
}

TEST_CASE("runs with the same second, host and pid get folders of their own, and the later is the newest") {
  const Scratch runs;
  WriteRun(runs.path(), 1000, /*start_ns=*/1);
  const fs::path last = WriteRun(runs.path(), 1000, /*start_ns=*/3);
  WriteRun(runs.path(), 1000, /*start_ns=*/2);
  CHECK(ListRuns(runs.path()).size() == 3);
  CHECK(Newest(runs.path()) == last);
}

TEST_CASE("the newest run is the one that began last, whatever the files' times and the folders' names say") {
  const Scratch runs;
  const int64_t now_s = std::time(nullptr);
  const fs::path newer = MoveToTimeZone(WriteRun(runs.path(), now_s), now_s, -12);
  const fs::path older = MoveToTimeZone(WriteRun(runs.path(), now_s - 1), now_s - 1, 14);
  fs::last_write_time(older, fs::last_write_time(newer) + std::chrono::hours(1));
  fs::copy(older.parent_path(), runs / "baseline");
  CHECK(Newest(runs.path()) == newer);
}

TEST_CASE("a newest run without a readable trace is an error that names the cause") {
  const Scratch runs;
  const int64_t now_s = std::time(nullptr);
  WriteRun(runs.path(), now_s - 10);
  WriteBytes(runs / "config.json", "{}");
  const fs::path trace = MoveToTimeZone(WriteRun(runs.path(), now_s), now_s, GENERATE(-8, 0, 9));
  WriteBytes(trace, "");
  CHECK(Newest(runs.path()) == trace.string() + " is empty");
  fs::remove(trace);
  CHECK(Newest(runs.path()) == "cannot read " + trace.string() + ": No such file or directory");
  CHECK(Newest(trace.parent_path()) == Newest(runs.path()));
  fs::create_symlink(trace.filename(), trace);
  CHECK(Newest(runs.path()) == "cannot read " + trace.string() + ": Too many levels of symbolic links");
  fs::remove(trace);
  REQUIRE(mkfifo(trace.c_str(), 0600) == 0);
  CHECK(Newest(runs.path()) == trace.string() + " is not a regular file");
}

TEST_CASE("neither an older broken run nor another program's dated folder hides the newest run") {
  const Scratch runs;
  const int64_t now_s = std::time(nullptr);
  fs::remove(MoveToTimeZone(WriteRun(runs.path(), now_s - 10), now_s - 10, GENERATE(-8, 0, 9)));
  const fs::path newest = WriteRun(runs.path(), now_s);
  fs::create_directory(runs / "29990131-235959-resnet50-224");
  WriteBytes(runs / "29990131-235959-resnet50-224/last.pth", "");
  WriteBytes(runs / "29990131-235959-host-1.tar", "");
  CHECK(Newest(runs.path()) == newest);
}

TEST_CASE("the size of the runs is told once it is above 1 GiB, without the user's other files") {
  const Scratch runs;
  fs::create_directory(runs / "dataset");
  fs::resize_file(WriteBytes(runs / "dataset/images.tar", ""), uint64_t{5} << 30);
  fs::resize_file(WriteRun(runs.path(), 1000), 600 << 20);
  CHECK(LargeFolderNotice(runs.path()).empty());
  fs::resize_file(WriteBytes(WriteRun(runs.path(), 2000).replace_extension("1.swd"), ""), 936 << 20);
  CHECK(
      LargeFolderNotice(runs.path()).starts_with("stallwatch: " + runs.path().string() + " holds 1.5 GiB; "));
}

TEST_CASE("a folder that the user named gets no .gitignore, and the user's own is kept") {
  const Scratch scratch;
  CHECK(fs::exists(WriteRun(scratch / "outputs", 1000).replace_filename(".gitignore")));
  CHECK_FALSE(fs::exists(scratch / "outputs/.gitignore"));
  fs::create_directory(scratch / "stallwatch-runs");
  WriteBytes(scratch / "stallwatch-runs/.gitignore", "mine");
  WriteRun(scratch / "stallwatch-runs", 1000);
  CHECK(ReadBytes(scratch / "stallwatch-runs/.gitignore") == "mine");
}

}  // namespace
}  // namespace stallwatch
