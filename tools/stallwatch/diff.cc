// `stallwatch diff` reads two runs, and prints what changed between them.
#include "collector/render/diff.h"

#include "tools/stallwatch/commands.h"
#include "tools/stallwatch/offline.h"
#include "tools/stallwatch/options.h"

namespace stallwatch {
namespace {

struct DiffOptions {
  std::string before;
  std::string after;
  bool markdown = false;
  Selection selection;
};

absl::Status ReadSteps(const std::string& path, RunData& run) {
  if (absl::Status status = ReadRun(path, run).status(); !status.ok()) return status;
  const bool has_steps = run.focus() != nullptr && run.focus()->history.whole().steps > 0;
  return has_steps ? absl::OkStatus() : absl::NotFoundError(path + " has no finished step to compare");
}

int Diff(const DiffOptions& options) {
  RunData before(options.selection), after(options.selection);
  if (const absl::Status status = ReadSteps(options.before, before); !status.ok()) return Fail(status);
  if (const absl::Status status = ReadSteps(options.after, after); !status.ok()) return Fail(status);
  std::string text;
  for (const Section& section : DiffSections(before, after)) {
    text += text.empty() ? "" : "\n";
    text += options.markdown ? ToMarkdown(section) : ToText(section);
  }
  return Print(text);
}

}  // namespace

Command AddDiffCommand(CLI::App& app) {
  const auto options = std::make_shared<DiffOptions>();
  CLI::App& command = *app.add_subcommand("diff", "Say what changed between two runs");
  command.add_option("A", options->before, "The earlier run: anything that `report` reads")
      ->type_name("")
      ->required();
  command.add_option("B", options->after, "The later run")->type_name("")->required();
  command.add_flag("--markdown", options->markdown, "Print Markdown");
  AddSelectionOptions(command, options->selection);
  return {&command, [options] { return Diff(*options); }};
}

}  // namespace stallwatch
