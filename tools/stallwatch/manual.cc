#include <absl/strings/str_format.h>
#include <absl/strings/str_replace.h>

#include <algorithm>

#include "tools/stallwatch/reference.h"

namespace stallwatch {
namespace {

constexpr const char* kSettings =
    "An option of `run` sets the variable in its brackets. The variables also work with "
    "`LD_PRELOAD=libstallwatch.so`. A bad value gets one line that names it, and the default applies.";
constexpr const char* kExitStatus =
    "`run` exits as its command does, or with 127 if that is not found and 126 if it cannot be run. Any "
    "command "
    "exits with 2 on bad input.";

std::string Label(const Option& option) {
  return option.kind == Option::kValue ? option.name + " " + option.value_name : option.name;
}

std::string UsageLine(const Command& command) {
  std::string usage = "stallwatch " + command.name;
  if (!std::ranges::all_of(command.options, IsPositional)) usage += " [options]";
  for (const Option& option : command.options) {
    if (option.kind == Option::kArgument) usage += " [" + option.name + "]";
    if (option.kind == Option::kRequiredArgument) usage += " " + option.name;
    if (option.kind == Option::kRemainingArguments) usage += " -- " + option.name + "...";
  }
  return usage;
}

std::string TableCell(const std::string& text) {
  return absl::StrReplaceAll(text, {{"|", "\\|"}, {"[STALLWATCH_", "\\[STALLWATCH_"}});
}

// One line of text, which troff must not take for a request, and whose hyphens must stay typeable.
std::string Roff(const std::string& text) {
  return "\\&" + absl::StrReplaceAll(text, {{"\\", "\\e"}, {"-", "\\-"}, {"`", "\\(dq"}}) + "\n";
}

}  // namespace

std::string MarkdownPage(const std::vector<Command>& commands) {
  std::string page = absl::StrFormat(
      "# Commands and settings\n\n<!-- Made by `build/stallwatch manual --markdown >docs/commands.md`. "
      "-->\n\n"
      "%s\n\n%s\n",
      kSettings, kExitStatus);
  for (const Command& command : commands) {
    absl::StrAppendFormat(&page, "\n## %s\n\n%s.\n\n    %s\n", command.name, command.help, UsageLine(command));
    if (!command.options.empty()) page += "\n| Argument | Meaning |\n|---|---|\n";
    for (const Option& option : command.options) {
      absl::StrAppendFormat(&page, "| `%s` | %s |\n", TableCell(Label(option)), TableCell(option.help));
    }
  }
  return page;
}

std::string ManPage(const std::vector<Command>& commands) {
  std::string page =
      ".TH STALLWATCH 1 \"\" \"stallwatch " STALLWATCH_VERSION
      "\"\n.nh\n.ad l\n.SH NAME\nstallwatch \\- say whether PyTorch training is healthy, and if not, "
      "which line to change\n.SH SYNOPSIS\n.nf\n";
  page += Roff("LD_PRELOAD=libstallwatch.so python train.py");
  for (const Command& command : commands) page += Roff(UsageLine(command));
  page += ".fi\n.SH COMMANDS\n";
  for (const Command& command : commands) {
    page += ".SS " + command.name + "\n" + Roff(command.help + ".");
    for (const Option& option : command.options) page += ".TP\n.B " + Roff(Label(option)) + Roff(option.help);
  }
  return page + ".SH ENVIRONMENT\n" + Roff(kSettings) + ".SH EXIT STATUS\n" + Roff(kExitStatus);
}

Command ManualCommand() {
  return {"manual",
          "Print the manual page, for `man -l -`",
          {{Option::kFlag, "--markdown", "", "Print it as Markdown"}},
          [](const Arguments& arguments) {
            return Print(arguments.Has("--markdown") ? MarkdownPage(Commands()) : ManPage(Commands()));
          }};
}

}  // namespace stallwatch
