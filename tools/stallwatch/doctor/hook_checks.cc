// Checks which of stallwatch's own hooks work here, by watching a run of a few steps and reading its trace.
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "collector/timeline/timeline.h"
#include "collector/trace/run_folder.h"
#include "collector/trace/trace_reader.h"
#include "tools/stallwatch/doctor/checks.h"
#include "tools/stallwatch/doctor/scripts.h"
#include "tools/stallwatch/doctor/subprocess.h"

namespace stallwatch::doctor {
namespace {

namespace fs = std::filesystem;
using enum Verdict;

bool HasStack(const StepAggregate& whole, SampleKey::Source source) {
  return std::ranges::any_of(
      whole.samples, [&](const auto& each) { return each.first.source == source && each.first.stack != 0; });
}

Checks JudgeTrial(const Timeline& timeline, bool on_gpu) {
  const Rank& rank = *timeline.ranks().front();
  const StepAggregate& whole = rank.history.whole();
  const StepAggregate& steady = rank.history.steady();
  std::vector<std::pair<const char*, bool>> hooks = {
      {"steps", steady.steps > 0},
      {"the loader", whole.batches > 0},
      {"the optimizer", rank.history.has_optimizer()},
      {"waits", whole.Count(pb::WAIT_SLEEP) > 0},
      {"stack samples", HasStack(steady, SampleKey::kSample)},
  };
  if (on_gpu) {
    hooks.insert(hooks.end(), {{"launches", whole.Count(pb::COUNTER_LAUNCHES) > 0},
                               {"synchronisations", whole.Count(pb::COUNTER_SYNCS) > 0},
                               {"kernel times", rank.gpu.whole.kernels > 0},
                               {"the GPU's clocks", !rank.gpu.states.empty()}});
  }
  std::vector<const char*> seen;
  std::vector<const char*> unseen;
  for (const auto& [name, works] : hooks) (works ? seen : unseen).push_back(name);
  Checks checks;
  if (!seen.empty()) checks.push_back({kOk, "hooks", "stallwatch sees " + absl::StrJoin(seen, ", ")});
  if (!unseen.empty())
    checks.push_back({kWarning, "hooks", "stallwatch does not see " + absl::StrJoin(unseen, ", ")});
  for (const std::string& blind_spot : timeline.blind_spots())
    checks.push_back({kWarning, "hooks", blind_spot});
  return checks;
}

Checks Try(const Options& options, const Environment& environment, const fs::path& runs) {
  const bool on_gpu = environment.HasWorkingGpu();
  const Outcome outcome =
      RunProgram({environment.python, "-c", kTrialScript, on_gpu ? "cuda" : "cpu"}, options.python_seconds,
                 {{"LD_PRELOAD", *options.library}, {"STALLWATCH_DIR", runs}, {"STALLWATCH_GPU", "always"}});
  if (!outcome.failure.empty()) return {{kError, "hooks", "a short watched run " + outcome.failure}};
  Timeline timeline;
  if (const absl::StatusOr<fs::path> trace = FindTrace(runs); trace.ok()) {
    ReadTrace(*trace, [&](const pb::Record& record) { timeline.Add(record); }).IgnoreError();
  }
  if (!timeline.ranks().empty()) return JudgeTrial(timeline, on_gpu);
  // If there is no trace, the shim has given the reason in one line of standard error.
  const size_t begin = std::min(outcome.errors.find("stallwatch: "), outcome.errors.size());
  const std::string reason = outcome.errors.substr(begin, outcome.errors.find('\n', begin) - begin);
  return {{kError, "hooks",
           absl::StrCat("a short watched run left no trace", reason.empty() ? "" : "; ", reason)}};
}

}  // namespace

Checks CheckHooks(const Options& options, const Environment& environment) {
  if (environment.torch_version.empty()) return {{kSkipped, "hooks", "there is no PyTorch to watch"}};
  if (!options.library.ok()) return {{kError, "hooks", std::string(options.library.status().message())}};
  std::error_code error;
  std::string runs = fs::temp_directory_path(error) / "stallwatch-doctor-XXXXXX";
  if (error || mkdtemp(runs.data()) == nullptr) {
    return {{kSkipped, "hooks", "there is no temporary folder for a trial run", "set TMPDIR"}};
  }
  Checks checks = Try(options, environment, runs);
  fs::remove_all(runs, error);
  return checks;
}

}  // namespace stallwatch::doctor
