// The `stallwatch` program: parses the command line, and runs the one subcommand that it names.
#include "tools/stallwatch/commands.h"

namespace stallwatch {
namespace {

int Main(int argc, char** argv) {
  CLI::App app("Says whether PyTorch training is healthy, and if not, which line to change.", "stallwatch");
  app.set_version_flag("--version", "stallwatch " STALLWATCH_VERSION);
  app.require_subcommand(0, 1);
  // The help and the manual list the commands in this order.
  const Command commands[] = {
      AddRunCommand(app, std::span(argv, argc)),
      AddReportCommand(app),
      AddExportCommand(app),
      AddDiffCommand(app),
      AddTopCommand(app),
      AddStacksCommand(app),
      AddDoctorCommand(app),
      AddExplainCommand(app),
      AddServeCommand(app),
      AddPathCommand(app),
      AddManualCommand(app),
      AddCompletionCommand(app),
  };
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    return app.exit(request);  // This prints the help or the version.
  } catch (const CLI::ValidationError& error) {
    // The commands throw this error for a bad value, and its text already says what a good one is.
    return Fail(std::string(error.what()));
  } catch (const CLI::ParseError& error) {
    return Fail(std::string(error.what()) + "; see `stallwatch --help`");
  }
  for (const Command& command : commands) {
    if (command.parser->parsed()) return command.run();
  }
  Print(app.help());
  return kBadInput;
}

}  // namespace
}  // namespace stallwatch

int main(int argc, char** argv) { return stallwatch::Main(argc, argv); }
