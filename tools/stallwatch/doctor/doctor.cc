#include "tools/stallwatch/doctor/doctor.h"

#include <absl/strings/str_format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "collector/base/text.h"
#include "tools/stallwatch/doctor/checks.h"

namespace stallwatch::doctor {
namespace {

const char* VerdictName(Verdict verdict) {
  constexpr const char* kNames[] = {"ok", "skipped", "warning", "error"};
  return kNames[static_cast<int>(verdict)];
}

void Print(const Check& check, std::ostream& out) {
  out << absl::StrFormat("%-8s %-10s %s\n", VerdictName(check.verdict), check.topic,
                         Printable(check.message));
  if (!check.help.empty()) out << absl::StrFormat("%19s help: %s\n", "", Printable(check.help));
  out.flush();
}

void PrintJson(const Checks& checks, std::ostream& out) {
  nlohmann::ordered_json list = nlohmann::ordered_json::array();
  for (const Check& check : checks) {
    list.push_back({{"verdict", VerdictName(check.verdict)},
                    {"topic", check.topic},
                    {"message", Printable(check.message)},
                    {"help", Printable(check.help)}});
  }
  out << nlohmann::ordered_json{{"schema", 1}, {"checks", list}}.dump(1) << "\n";
}

}  // namespace

int Run(const Options& options, std::ostream& out) {
  const Environment environment = DescribeEnvironment(options);
  Checks all;
  for (CheckFunction* run_check : {CheckPython, CheckDriver, CheckGpus, CheckLibraries, CheckRanks,
                                   CheckCores, CheckSharedMemory, CheckHooks, RunProbes}) {
    for (const Check& check : run_check(options, environment)) {
      if (!options.json) Print(check, out);
      all.push_back(check);
    }
  }
  const uint64_t errors = std::ranges::count(all, Verdict::kError, &Check::verdict);
  const uint64_t warnings = std::ranges::count(all, Verdict::kWarning, &Check::verdict);
  if (options.json) {
    PrintJson(all, out);
  } else {
    out << absl::StrFormat("\n%s, %s\n", FormatCount(errors, "error"), FormatCount(warnings, "warning"));
  }
  return errors > 0 ? 1 : 0;
}

}  // namespace stallwatch::doctor
