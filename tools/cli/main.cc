#include <CLI/CLI.hpp>

#include "tools/cli/commands.h"

namespace stallwatch {
namespace {

void Declare(CLI::App& parser, const Option& option) {
  if (option.kind == Option::kFlag) {
    parser.add_flag(option.name)->description(option.help);
    return;
  }
  CLI::Option* declared =
      parser.add_option(option.name)->description(option.help)->type_name(option.value_name);
  if (option.kind == Option::kRequiredArgument || option.kind == Option::kRemainingArguments)
    declared->required();
  if (option.kind == Option::kRemainingArguments) {
    // The options of the command that is run are its own.
    declared->expected(1, -1)->allow_extra_args();
    parser.positionals_at_end();
  }
}

int Main(int count, char** words) {
  CLI::App app("Says whether PyTorch training is healthy, and if not, which line to change.", "stallwatch");
  app.set_version_flag("--version", "stallwatch " STALLWATCH_VERSION);
  app.require_subcommand(0, 1);
  const std::vector<Command> commands = Commands();
  for (const Command& command : commands) {
    CLI::App& parser = *app.add_subcommand(command.name, command.help);
    for (const Option& option : command.options) Declare(parser, option);
  }
  try {
    app.parse(count, words);
  } catch (const CLI::ParseError& error) {
    return error.get_exit_code() == 0 ? app.exit(error)
                                      : Fail(std::string(error.what()) + "; see `stallwatch --help`");
  }
  for (const Command& command : commands) {
    const CLI::App& parser = *app.get_subcommand(command.name);
    if (!parser.parsed()) continue;
    Arguments arguments;
    for (const Option& option : command.options) {
      if (parser.count(option.name) > 0)
        arguments.Set(option.name, parser.get_option(option.name)->results());
    }
    return command.run(arguments);
  }
  Print(app.help());
  return kBadInput;
}

}  // namespace
}  // namespace stallwatch

int main(int count, char** words) { return stallwatch::Main(count, words); }
