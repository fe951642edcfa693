#include "collector/trace/job_traces.h"

#include <unistd.h>

#include <ctime>
#include <map>

#include "collector/base/record_sink.h"
#include "collector/import/input.h"
#include "collector/timeline/timeline.h"
#include "collector/trace/merge.h"
#include "collector/trace/run_folder.h"
#include "collector/trace/trace_writer.h"
#include "tests/unit/catch.h"
#include "tests/unit/scratch.h"

namespace stallwatch {
namespace {

namespace fs = std::filesystem;

std::string OwnHost() {
  char name[256] = {};
  gethostname(name, sizeof(name) - 1);
  return name;
}

struct HostRun {
  std::string host = OwnHost();
  std::string job_id;
  int64_t unix_time_s = 1'800'000'000;
  uint32_t rank = 0;
  uint64_t boot_ns = kSecond;
  uint64_t step_ns = kSecond;
  int steps = 3;
  std::vector<std::string> files = {"a.py"};  // each makes a stack and a kernel, and the last is in use
};

fs::path WriteHostRun(const Scratch& runs, const HostRun& run, TraceWriter&& writer = {}) {
  pb::Record first = NewRecord(0, run.boot_ns);
  first.mutable_run()->set_host(run.host);
  first.mutable_run()->set_job_id(run.job_id);
  first.mutable_run()->set_unix_time_s(run.unix_time_s);
  writer.Add(first);
  pb::Record record = NewRecord(1, run.boot_ns);
  record.mutable_process_info()->set_rank(run.rank);
  record.mutable_process_info()->set_world_size(2);
  writer.Add(record);
  for (uint32_t index = 0; index < run.files.size(); ++index) {
    record.mutable_stack()->set_id(index + 1);
    record.mutable_stack()->add_frames()->set_file(run.files[index]);
    record.mutable_stack()->add_frame_indexes(index);
    writer.Add(record);
    record.mutable_kernel_name()->set_id(index + 1);
    record.mutable_kernel_name()->set_name(run.files[index]);
    writer.Add(record);
  }
  record.mutable_cuda_error()->set_stack(run.files.size());
  record.mutable_cuda_error()->set_kernel(run.files.size());
  writer.Add(record);
  for (int step = 1; step <= run.steps; ++step) {
    record.set_time_ns(run.boot_ns + step * run.step_ns);
    record.mutable_step()->add_phase_ns(run.step_ns);
    writer.Add(record);
    record.mutable_checkup();
    writer.Add(record);
  }
  const absl::StatusOr<fs::path> path = CreateRunFolder(runs.path(), first.run());
  REQUIRE(path.ok());
  REQUIRE(writer.Open(*path).ok());
  return *path;
}

TEST_CASE("joined hosts keep their own stacks and kernels, and share equal ones") {
  const Scratch runs;
  WriteHostRun(runs, {.host = "a", .job_id = "j", .files = {"a.py", "b.py"}});
  const fs::path second =
      WriteHostRun(runs, {.host = "b", .job_id = "j", .rank = 1, .files = {"b.py", "a.py", "c.py"}});
  Timeline timeline;
  int stacks = 0;
  REQUIRE(ReadJobTraces(FindJobTraces(second), [&](const pb::Record& record) {
            timeline.Add(record);
            stacks += record.has_stack() ? 1 : 0;
          }).ok());

  CHECK(stacks == 3);
  CHECK(timeline.run().host() == "a");
  REQUIRE(timeline.ranks().size() == 2);
  CHECK(timeline.ranks()[1]->info.host() == "b");
  for (const Rank* rank : timeline.ranks()) {
    const pb::CudaError& error = rank->gpu.errors.at(0).error;
    CHECK(timeline.stacks().LineToBlame(error.stack())->file() == (rank->number() == 0 ? "b.py" : "c.py"));
    CHECK(timeline.Kernel(error.kernel()).name() == (rank->number() == 0 ? "b.py" : "c.py"));
    CHECK(rank->history.steps() == 3);
  }
}

TEST_CASE("joined hosts stay abreast though their clocks differ and drift") {
  const Scratch runs;
  const std::vector<fs::path> traces = {
      WriteHostRun(runs, {.host = "a", .job_id = "j", .boot_ns = 900'000 * kSecond, .steps = 20000}),
      WriteHostRun(runs,
                   {.host = "b", .job_id = "j", .rank = 1, .step_ns = kSecond + 400'000, .steps = 20000})};
  std::map<uint32_t, int> steps;
  int widest_gap = 0, checkups = 0;
  REQUIRE(ReadJobTraces(traces, [&](const pb::Record& record) {
            steps[record.process()] += record.has_step() ? 1 : 0;
            checkups += record.has_checkup() ? 1 : 0;
            widest_gap = std::max(widest_gap, std::abs(steps[1] - steps[2]));
          }).ok());
  CHECK(widest_gap == 1);
  CHECK(checkups <= 20001);
}

TEST_CASE("runs that reused a rendezvous address are paired by their order") {
  const Scratch runs;
  // The second host's clock is fast by just the time between the runs.
  const fs::path early = WriteHostRun(runs, {.host = "a", .job_id = "j", .unix_time_s = 1000});
  const fs::path late = WriteHostRun(runs, {.host = "a", .job_id = "j", .unix_time_s = 1100});
  const fs::path early_peer =
      WriteHostRun(runs, {.host = "b", .job_id = "j", .unix_time_s = 1100, .rank = 1});
  const fs::path late_peer = WriteHostRun(runs, {.host = "b", .job_id = "j", .unix_time_s = 1200, .rank = 1});
  const fs::path stranger = WriteHostRun(runs, {.host = "c", .job_id = "k", .unix_time_s = 1100, .rank = 1});
  CHECK(FindJobTraces(early) == std::vector{early, early_peer});
  CHECK(FindJobTraces(late_peer) == std::vector{late, late_peer});
  CHECK(FindJobTraces(stranger) == std::vector{stranger});

  const fs::path next = WriteHostRun(runs, {.host = "a", .job_id = "j", .unix_time_s = 2000});
  const fs::path other_peer =
      WriteHostRun(runs, {.host = "d", .job_id = "j", .unix_time_s = 2005, .rank = 1});
  CHECK(FindJobTraces(next) == std::vector{next, other_peer});
}

TEST_CASE("a host whose trace cannot be read is an error, and is not replaced by its earlier run") {
  const Scratch runs;
  const int64_t now_s = std::time(nullptr);
  const bool has_earlier_run = GENERATE(false, true);
  if (has_earlier_run)
    WriteHostRun(runs, {.host = "b", .job_id = "j", .unix_time_s = now_s - 100, .rank = 1});
  const fs::path broken =
      WriteHostRun(runs, {.host = "b", .job_id = "j", .unix_time_s = now_s - 2, .rank = 1});
  const fs::path own = WriteHostRun(runs, {.host = "a", .job_id = "j", .unix_time_s = now_s});
  WriteBytes(broken, "");
  CHECK(std::string(FindInput(runs.path()).status().message())
            .starts_with(broken.string() + " is empty; it may be"));
  CHECK(FindInput(own).ok());
}

TEST_CASE("an unreadable run of another time does not keep a job's hosts from being joined") {
  const Scratch runs;
  const int64_t now_s = std::time(nullptr);
  WriteBytes(WriteHostRun(runs, {.host = "b", .job_id = "j", .unix_time_s = now_s - 100, .rank = 1}), "");
  const fs::path peer = WriteHostRun(runs, {.host = "b", .job_id = "j", .unix_time_s = now_s - 2, .rank = 1});
  const fs::path own = WriteHostRun(runs, {.host = "a", .job_id = "j", .unix_time_s = now_s});
  CHECK(FindJobTraces(own) == std::vector{own, peer});
}

}  // namespace
}  // namespace stallwatch
