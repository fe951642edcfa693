// `stallwatch export` writes a run's timeline in Perfetto's format.
#include <unistd.h>

#include "collector/base/file.h"
#include "collector/base/text.h"
#include "collector/render/perfetto/perfetto_export.h"
#include "tools/stallwatch/commands.h"
#include "tools/stallwatch/offline.h"
#include "tools/stallwatch/options.h"

namespace stallwatch {
namespace {

struct ExportOptions {
  std::string path;
  std::optional<std::string> perfetto_file;
  Selection selection;
};

int Export(const ExportOptions& options) {
  if (!options.perfetto_file) return Fail("name the file to write with --perfetto FILE");
  const absl::StatusOr<Input> input = FindInput(options.path);
  if (!input.ok()) return Fail(input.status());
  RunData run(options.selection);
  const absl::Status status = WriteOutput(*options.perfetto_file, *input, [&](std::ostream& out) {
    ProgressLine progress;
    return ExportPerfetto(*input, progress.Sink(), run, out);
  });
  if (!status.ok()) return Fail(status);
  for (const std::string& problem : run.read_problems())
    WriteAll(STDERR_FILENO, "stallwatch: " + Printable(problem) + "\n");
  return 0;
}

}  // namespace

Command AddExportCommand(CLI::App& app) {
  const auto options = std::make_shared<ExportOptions>();
  CLI::App& command = *app.add_subcommand("export", "Write a run's timeline for ui.perfetto.dev");
  AddRunPath(command, options->path);
  AddOptionalText(command, "--perfetto", options->perfetto_file, "The file to write")->type_name("FILE");
  AddSelectionOptions(command, options->selection);
  return {&command, [options] { return Export(*options); }};
}

}  // namespace stallwatch
