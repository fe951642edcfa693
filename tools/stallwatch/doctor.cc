// The options of `stallwatch doctor`. The checks are in the folder doctor/.
#include "tools/stallwatch/doctor/doctor.h"

#include <absl/strings/numbers.h>

#include <iostream>

#include "tools/stallwatch/commands.h"
#include "tools/stallwatch/installation.h"

namespace stallwatch {
namespace {

void AddSecondsOption(CLI::App& command, const std::string& name, double& seconds, const std::string& help) {
  constexpr uint32_t kMaxSeconds = 3600;
  const auto set_seconds = [name, &seconds](const std::string& text) {
    const bool is_valid = absl::SimpleAtod(text, &seconds) && seconds >= 0 && seconds <= kMaxSeconds;
    if (!is_valid)
      throw CLI::ValidationError(name + " needs a number from 0 to " + std::to_string(kMaxSeconds));
  };
  command.add_option_function<std::string>(name, set_seconds, help)->type_name("SECONDS");
}

int Doctor(doctor::Options& options) {
  options.library = PreloadPath();
  options.probe = FindHelperProgram("stallwatch-probe").value_or("");
  return doctor::Run(options, std::cout);
}

}  // namespace

Command AddDoctorCommand(CLI::App& app) {
  const auto options = std::make_shared<doctor::Options>();
  const auto set_ranks = [options](const std::string& text) {
    if (!absl::SimpleAtoi(text, &options->ranks) || options->ranks == 0)
      throw CLI::ValidationError("--ranks needs a whole number, 1 or more");
  };
  CLI::App& command =
      *app.add_subcommand("doctor", "Check this machine and Python environment before a long run");
  command.add_option("--python", options->python, "The job's interpreter (default: python on the path)")
      ->type_name("PATH");
  command
      .add_option_function<std::string>("--ranks", set_ranks,
                                        "How many ranks the job will start on this host")
      ->type_name("N");
  AddSecondsOption(command, "--probe-seconds", options->probe_seconds,
                   "The time for measuring the GPUs; 0 skips that (default: 10)");
  AddSecondsOption(command, "--python-seconds", options->python_seconds,
                   "The time that Python has to answer (default: 120)");
  command.add_flag("--json", options->json, "Print JSON");
  return {&command, [options] { return Doctor(*options); }};
}

}  // namespace stallwatch
