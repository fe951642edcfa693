#include <CLI/CLI.hpp>
#include <algorithm>

#include "tools/stallwatch/commands.h"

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

// Where the words that belong to another program begin, or the end. CLI11 would take `[a,b]` for a list.
int StartOfRemainingWords(const std::vector<Command>& commands, int count, char** words) {
  const auto command = std::ranges::find(commands, count > 1 ? words[1] : "", &Command::name);
  if (command == commands.end() ||
      std::ranges::count(command->options, Option::kRemainingArguments, &Option::kind) == 0)
    return count;
  for (int index = 2; index < count; ++index) {
    const std::string word = words[index];
    if (word == "--") return index + 1;
    if (!word.starts_with('-')) return index;
    const auto option = std::ranges::find(command->options, word, &Option::name);
    if (option != command->options.end() && option->kind == Option::kValue) ++index;
  }
  return count;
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
  const int remaining = StartOfRemainingWords(commands, count, words);
  try {
    app.parse(std::min(remaining + 1, count), words);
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
    if (remaining < count) arguments.Set(command.options.back().name, {words + remaining, words + count});
    return command.run(arguments);
  }
  Print(app.help());
  return kBadInput;
}

}  // namespace
}  // namespace stallwatch

int main(int count, char** words) { return stallwatch::Main(count, words); }
