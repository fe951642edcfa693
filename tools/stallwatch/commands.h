// The subcommands of `stallwatch`. Each has a file, in which it declares its options to CLI11 and binds them
// to variables. The manual and the shells' completions are made from those declarations.
//
// CLI11's header is slow to compile, so only the files of this folder include it. They are compiled as one
// unit.
#pragma once

#include <absl/status/status.h>

#include <CLI/CLI.hpp>
#include <functional>
#include <span>
#include <string>

namespace stallwatch {

struct Command {
  const CLI::App* parser;
  // Does the command's work once the command line is parsed, and returns the exit status. The function owns
  // the variables that `parser` fills.
  std::function<int()> run;
};

// `argv` is the whole command line as main got it, with a null pointer behind it.
Command AddRunCommand(CLI::App& app, std::span<char*> argv);
Command AddReportCommand(CLI::App& app);
Command AddExportCommand(CLI::App& app);
Command AddDiffCommand(CLI::App& app);
Command AddTopCommand(CLI::App& app);
Command AddStacksCommand(CLI::App& app);
Command AddDoctorCommand(CLI::App& app);
Command AddExplainCommand(CLI::App& app);
Command AddServeCommand(CLI::App& app);
Command AddPathCommand(CLI::App& app);
Command AddManualCommand(CLI::App& app);
Command AddCompletionCommand(CLI::App& app);

inline constexpr int kFailedCheck = 1;  // of --fail-on
inline constexpr int kBadInput = 2;

// Prints the problem on standard error, with its secrets masked, and returns kBadInput.
int Fail(const absl::Status& problem);
int Fail(const std::string& problem);

// Writes `text` to standard output, and returns the exit status.
int Print(const std::string& text);

}  // namespace stallwatch
