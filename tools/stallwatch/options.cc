#include "tools/stallwatch/options.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include <vector>

#include "collector/base/settings.h"
#include "collector/diagnose/catalog.h"

namespace stallwatch {
namespace {

// Accepts "A:B", "A:", ":B" and "A".
StepRange ParseSteps(const std::string& text) {
  const std::vector<std::string> ends = absl::StrSplit(text, ':');
  const auto parse = [](const std::string& end, uint64_t& step) {
    return end.empty() || absl::SimpleAtoi(end, &step);
  };
  StepRange range;
  const bool is_parsed =
      ends.size() <= 2 && parse(ends.front(), range.first) && parse(ends.back(), range.last);
  if (!is_parsed || range.first > range.last || range.last == 0)
    throw CLI::ValidationError("--steps " + text + " is not a range of steps, such as 100:200 or 100:");
  return range;
}

absl::btree_set<uint32_t> ParseRanks(const std::string& text) {
  absl::btree_set<uint32_t> ranks;
  for (const absl::string_view part : absl::StrSplit(text, ',', absl::SkipEmpty())) {
    uint32_t rank = 0;
    if (!absl::SimpleAtoi(part, &rank))
      throw CLI::ValidationError("--rank " + text + " is not a list of ranks, such as 0 or 0,3");
    ranks.insert(rank);
  }
  return ranks;
}

}  // namespace

void AddRunPath(CLI::App& command, std::string& path) {
  // A bad setting concerns the job that is watched, whose collector reports it.
  std::vector<std::string> ignored_problems;
  path = SettingsFromEnvironment(FindingIds(), ignored_problems).folder;
  command
      .add_option("PATH", path,
                  "A run's folder, a trace, or a folder of runs for its newest (default: STALLWATCH_DIR or "
                  "./stallwatch-runs)")
      ->type_name("");
}

void AddSelectionOptions(CLI::App& command, Selection& selection) {
  const auto set_steps = [&selection](const std::string& text) { selection.steps = ParseSteps(text); };
  const auto set_ranks = [&selection](const std::string& text) { selection.ranks = ParseRanks(text); };
  command
      .add_option_function<std::string>("--steps", set_steps,
                                        "Only these steps, both included; either end may be left out")
      ->type_name("A:B");
  command.add_option_function<std::string>("--rank", set_ranks, "Only these ranks")->type_name("N,...");
}

CLI::Option* AddOptionalText(CLI::App& command, const std::string& name, std::optional<std::string>& text,
                             const std::string& help) {
  return command.add_option_function<std::string>(
      name, [&text](const std::string& value) { text = value; }, help);
}

}  // namespace stallwatch
