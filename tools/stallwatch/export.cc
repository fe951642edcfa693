#include <unistd.h>

#include "collector/base/file.h"
#include "collector/base/text.h"
#include "collector/render/perfetto/perfetto_export.h"
#include "tools/stallwatch/offline.h"

namespace stallwatch {
namespace {

int Export(const Arguments& arguments) {
  if (!arguments.Has("--perfetto")) return Fail("name the file to write with --perfetto FILE");
  const absl::StatusOr<Selection> selection = SelectionOf(arguments);
  if (!selection.ok()) return Fail(selection.status());
  const absl::StatusOr<Input> input = FindInput(RunPath(arguments));
  if (!input.ok()) return Fail(input.status());
  RunData run(*selection);
  const absl::Status status = WriteOutput(arguments.Get("--perfetto"), *input, [&](std::ostream& out) {
    ProgressLine progress;
    return ExportPerfetto(*input, progress.Sink(), run, out);
  });
  if (!status.ok()) return Fail(status);
  for (const std::string& shortfall : run.shortfalls())
    WriteAll(STDERR_FILENO, "stallwatch: " + Printable(shortfall) + "\n");
  return 0;
}

}  // namespace

Command ExportCommand() {
  return {
      "export", "Write a run's timeline for ui.perfetto.dev",
      WithSelectionOptions({RunPathOption(), {Option::kValue, "--perfetto", "FILE", "The file to write"}}),
      Export};
}

}  // namespace stallwatch
