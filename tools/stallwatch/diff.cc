#include "collector/render/diff.h"

#include "tools/stallwatch/offline.h"

namespace stallwatch {
namespace {

absl::Status ReadSteps(const std::string& path, RunData& run) {
  if (absl::Status status = ReadRun(path, run).status(); !status.ok()) return status;
  const bool has_steps = run.focus() != nullptr && run.focus()->history.whole().steps > 0;
  return has_steps ? absl::OkStatus() : absl::NotFoundError(path + " has no finished step to compare");
}

int Diff(const Arguments& arguments) {
  const absl::StatusOr<Selection> selection = SelectionOf(arguments);
  if (!selection.ok()) return Fail(selection.status());
  RunData before(*selection), after(*selection);
  if (const absl::Status status = ReadSteps(arguments.Get("A"), before); !status.ok()) return Fail(status);
  if (const absl::Status status = ReadSteps(arguments.Get("B"), after); !status.ok()) return Fail(status);
  std::string text;
  for (const Section& section : DiffSections(before, after)) {
    text += text.empty() ? "" : "\n";
    text += arguments.Has("--markdown") ? ToMarkdown(section) : ToText(section);
  }
  return Print(text);
}

}  // namespace

Command DiffCommand() {
  return {"diff", "Say what changed between two runs",
          WithSelectionOptions(
              {{Option::kRequiredArgument, "A", "", "The earlier run: anything that `report` reads"},
               {Option::kRequiredArgument, "B", "", "The later run"},
               {Option::kFlag, "--markdown", "", "Print Markdown"}}),
          Diff};
}

}  // namespace stallwatch
