#include "collector/diagnose/support/missing_kernel.h"

#include <absl/strings/str_format.h>

#include <filesystem>

#include "collector/base/text.h"

namespace stallwatch {
namespace {

// Returns a failed import for which `line` may be the slow fallback: one in the same file, or one in the same
// folder whose name suggests a fused kernel.
const pb::FailedImport* ImportNear(const Rank& rank, const pb::Frame& line) {
  const pb::FailedImport* best = nullptr;
  int best_score = 0;
  for (const pb::FailedImport& failed : rank.failed_imports) {
    const std::string& file = failed.place().file();
    const bool sounds_fast = ContainsAny(
        failed.module(), {"cuda", "fused", "kernel", "triton", "flash", "fast", "scan", "_C", "ext"});
    const bool is_beside =
        std::filesystem::path(file).parent_path() == std::filesystem::path(line.file()).parent_path();
    const int score = (file == line.file() ? 2 : 0) + (sounds_fast && is_beside ? 3 : 0);
    if (score == 0 || score < best_score) continue;
    best = &failed;
    best_score = score;
  }
  return best;
}

}  // namespace

std::string WithMissingKernel(Finding& finding, const RankView& view, const std::string& fix) {
  const pb::FailedImport* const failed =
      finding.location ? ImportNear(view.rank, *finding.location) : nullptr;
  if (failed == nullptr) return fix;
  finding.notes.push_back(
      absl::StrFormat("`import %s` failed at %s, so this code may be running in its place", failed->module(),
                      view.timeline.Place(failed->place())));
  // A fused kernel is for a GPU, and cannot help a job that has none.
  return view.rank.UsesGpu() ? absl::StrFormat("install `%s`, or %s", failed->module(), fix)
                             : absl::StrFormat("%s; on a GPU, install `%s`", fix, failed->module());
}

}  // namespace stallwatch
