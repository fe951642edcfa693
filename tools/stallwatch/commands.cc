#include "tools/stallwatch/commands.h"

#include <unistd.h>

#include "collector/base/file.h"
#include "collector/base/secrets.h"
#include "collector/base/settings.h"
#include "collector/base/text.h"

namespace stallwatch {

std::vector<Command> Commands() {
  return {
      RunCommand(),      //
      ReportCommand(),   //
      ExportCommand(),   //
      DiffCommand(),     //
      TopCommand(),      //
      StacksCommand(),   //
      DoctorCommand(),   //
      ExplainCommand(),  //
      ServeCommand(),    //
      PathCommand(),     //
      ManualCommand(),   //
      CompletionCommand(),
  };
}

int Fail(const std::string& problem) {
  WriteAll(STDERR_FILENO, "stallwatch: " + Printable(MaskSecrets(problem)) + "\n");
  return kBadInput;
}

int Fail(const absl::Status& problem) { return Fail(std::string(problem.message())); }

int Print(const std::string& text) {
  return WriteAll(STDOUT_FILENO, text) ? 0 : Fail(ErrnoError("cannot write the output"));
}

Option RunPathOption() {
  return {Option::kArgument, "PATH", "",
          "A run's folder, a trace, or a folder of runs for its newest (default: STALLWATCH_DIR or "
          "./stallwatch-runs)"};
}

std::string RunPath(const Arguments& arguments) {
  std::vector<std::string> not_ours_to_report;
  return arguments.Get("PATH", SettingsFromEnvironment(not_ours_to_report).folder);
}

}  // namespace stallwatch
