#include "tools/stallwatch/doctor/doctor.h"

#include <absl/strings/numbers.h>

#include <iostream>

#include "tools/stallwatch/commands.h"
#include "tools/stallwatch/installation.h"

namespace stallwatch {
namespace {

int Doctor(const Arguments& arguments) {
  constexpr uint32_t kMaxSeconds = 3600;
  doctor::Options options{
      .python = arguments.Get("--python"), .json = arguments.Has("--json"), .library = PreloadPath()};
  if (arguments.Has("--ranks") &&
      (!absl::SimpleAtoi(arguments.Get("--ranks"), &options.ranks) || options.ranks == 0)) {
    return Fail("--ranks needs a whole number, 1 or more");
  }
  for (const auto& [name, seconds] : {std::pair("--probe-seconds", &options.probe_seconds),
                                      std::pair("--python-seconds", &options.python_seconds)}) {
    if (!arguments.Has(name)) continue;
    if (!absl::SimpleAtod(arguments.Get(name), seconds) || !(*seconds >= 0 && *seconds <= kMaxSeconds)) {
      return Fail(std::string(name) + " needs a number from 0 to " + std::to_string(kMaxSeconds));
    }
  }
  options.probe = FindHelperProgram("stallwatch-probe").value_or("");
  return doctor::Run(options, std::cout);
}

}  // namespace

Command DoctorCommand() {
  return {
      "doctor",
      "Check this machine and Python environment before a long run",
      {{Option::kValue, "--python", "PATH", "The job's interpreter (default: python on the path)"},
       {Option::kValue, "--ranks", "N", "How many ranks the job will start on this host"},
       {Option::kValue, "--probe-seconds", "SECONDS",
        "The time for measuring the GPUs; 0 skips that (default: 10)"},
       {Option::kValue, "--python-seconds", "SECONDS", "The time that Python has to answer (default: 120)"},
       {Option::kFlag, "--json", "", "Print JSON"}},
      Doctor};
}

}  // namespace stallwatch
