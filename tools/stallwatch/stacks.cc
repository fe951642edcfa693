// `stallwatch stacks` asks the collector of a running job for its stacks, and prints them.
//
// The request is an empty file in the run's folder. The collector writes the stacks into that file and then
// removes its name, while this command keeps it open. Whoever may write to the run's folder can therefore
// ask, also from another host.
#include <fcntl.h>
#include <unistd.h>

#include <chrono>
#include <thread>

#include "collector/base/file.h"
#include "collector/trace/chunk_file.h"
#include "collector/trace/format.h"
#include "collector/trace/job_traces.h"
#include "collector/trace/run_folder.h"
#include "collector/trace/trace_head.h"
#include "tools/stallwatch/commands.h"
#include "tools/stallwatch/options.h"

namespace stallwatch {
namespace {

using std::chrono::steady_clock;

constexpr std::chrono::seconds kPatience(10);
constexpr std::chrono::milliseconds kPollInterval(50);

// Returns whether the job ran on this host and has ended. The lock on a trace says nothing about another
// host's job, since a shared file system may keep each host's locks apart.
bool HasEndedHere(const std::filesystem::path& trace) {
  const std::optional<TraceHead> head = ReadTraceHead(trace, HeadDepth::kRun);
  return head && head->run.host() == HostName() && !IsBeingWritten(trace);
}

int ShowStacks(const std::filesystem::path& trace) {
  const std::filesystem::path folder = std::filesystem::absolute(trace).parent_path();
  if (const absl::Status status = CheckTrace(trace); !status.ok()) return Fail(status);
  if (HasEndedHere(trace))
    return Fail("the job of " + folder.string() + " has ended, or is no longer watched");
  const std::filesystem::path request = folder / kStacksRequestName;
  const Descriptor file(open(request.c_str(), O_RDONLY | O_CREAT | O_CLOEXEC, 0600));
  if (!file) return Fail(ErrnoError("cannot ask for stacks in " + folder.string()));
  for (const auto deadline = steady_clock::now() + kPatience; access(request.c_str(), F_OK) == 0;) {
    if (steady_clock::now() > deadline) {
      unlink(request.c_str());
      return Fail("the job of " + folder.string() + " has ended, or its collector does not answer");
    }
    std::this_thread::sleep_for(kPollInterval);
  }
  constexpr size_t kLongestAnswer = 64 << 20;
  return Print(ReadRegularFile("/proc/self/fd/" + std::to_string(file.get()), kLongestAnswer).value_or(""));
}

int PrintStacks(const std::string& path) {
  const absl::StatusOr<std::filesystem::path> trace = FindTrace(path);
  if (!trace.ok()) return Fail(trace.status());
  int status = 0;
  for (const std::filesystem::path& each : FindJobTraces(*trace)) status |= ShowStacks(each);
  return status;
}

}  // namespace

Command AddStacksCommand(CLI::App& app) {
  const auto path = std::make_shared<std::string>();
  CLI::App& command = *app.add_subcommand("stacks", "Print the Python and native stacks of a running job");
  AddRunPath(command, *path);
  return {&command, [path] { return PrintStacks(*path); }};
}

}  // namespace stallwatch
