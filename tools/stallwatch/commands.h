// The subcommands of `stallwatch`, each in a file of its own. They describe themselves without CLI11, whose
// header is slow to compile; main.cc turns the descriptions into a parser.
#pragma once

#include <absl/status/status.h>

#include <functional>
#include <map>
#include <string>
#include <vector>

namespace stallwatch {

struct Option {
  enum Kind { kFlag, kValue, kArgument, kRequiredArgument, kRemainingArguments };

  Kind kind;
  std::string name;  // "--json", or "PATH" for an argument
  std::string value_name;
  std::string help;
};

class Arguments {
 public:
  bool Has(const std::string& name) const { return values_.contains(name); }
  std::string Get(const std::string& name, const std::string& otherwise = "") const {
    return Has(name) ? values_.at(name).back() : otherwise;
  }
  std::vector<std::string> All(const std::string& name) const {
    return Has(name) ? values_.at(name) : std::vector<std::string>();
  }
  void Set(const std::string& name, std::vector<std::string> values) { values_[name] = std::move(values); }

 private:
  std::map<std::string, std::vector<std::string>> values_;
};

struct Command {
  std::string name;
  std::string help;
  std::vector<Option> options;
  std::function<int(const Arguments&)> run;  // returns the exit status
};

std::vector<Command> Commands();

Command RunCommand();
Command ReportCommand();
Command ExportCommand();
Command DiffCommand();
Command TopCommand();
Command StacksCommand();
Command DoctorCommand();
Command ExplainCommand();
Command ServeCommand();
Command PathCommand();
Command CompletionCommand();
Command ManualCommand();

inline constexpr int kBadInput = 2;

// Prints the problem, and returns kBadInput.
int Fail(const absl::Status& problem);
int Fail(const std::string& problem);
// To standard output. Returns the exit status.
int Print(const std::string& text);

// The PATH argument of commands that read a run.
Option RunPathOption();
std::string RunPath(const Arguments& arguments);

}  // namespace stallwatch
