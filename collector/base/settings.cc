#include "collector/base/settings.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "collector/base/secrets.h"

namespace stallwatch {
namespace {

template <std::string Settings::* member>
bool ParseText(const std::string& value, Settings& settings) {
  if (!value.empty()) settings.*member = value;
  return !value.empty();
}

template <uint64_t Settings::* member, uint64_t min>
bool ParseInteger(const std::string& value, Settings& settings) {
  uint64_t number = 0;
  if (!absl::SimpleAtoi(value, &number) || number < min || number > UINT32_MAX) return false;
  settings.*member = number;
  return true;
}

bool ParseNumber(const std::string& value, double min, double& result, double max = 1e9) {
  double number = 0;
  if (!absl::SimpleAtod(value, &number) || std::isnan(number) || number < min || number > max) return false;
  result = number;
  return true;
}

template <double Thresholds::* member>
bool ParseThreshold(const std::string& value, Settings& settings) {
  return ParseNumber(value, 1, settings.thresholds.*member);
}

bool ParseGpu(const std::string& value, Settings& settings) {
  if (value == "auto") {
    settings.gpu = GpuTimingMode::kAuto;
  } else if (value == "always") {
    settings.gpu = GpuTimingMode::kAlways;
  } else if (value == "off") {
    settings.gpu = GpuTimingMode::kOff;
  } else if (value == "passive") {
    settings.gpu = GpuTimingMode::kPassive;
  } else if (value == "churn") {
    settings.gpu = GpuTimingMode::kChurn;
  } else {
    return false;
  }
  return true;
}

bool ParseIgnored(const std::string& value, Settings& settings) {
  settings.thresholds.ignored = absl::StrSplit(value, absl::ByAnyChar(", "), absl::SkipEmpty());
  return true;
}

bool ParseWarningPercent(const std::string& value, Settings& settings) {
  double percent = 0;
  if (!ParseNumber(value, 1, percent, 100)) return false;
  settings.thresholds.warning_share = percent / 100;
  return true;
}

bool ParseSlowStep(const std::string& value, Settings& settings) {
  return ParseNumber(value, 0.1, settings.thresholds.slow_step_s);
}

bool ParseKillStuck(const std::string& value, Settings& settings) {
  return ParseNumber(value, 0, settings.kill_stuck_s);
}

bool ParseServer(const std::string& value, Settings& settings) {
  const size_t colon = value.rfind(':');
  uint32_t port = 0;
  if (colon == 0 || colon == std::string::npos || !absl::SimpleAtoi(value.substr(colon + 1), &port))
    return false;
  return port > 0 && port <= UINT16_MAX && ParseText<&Settings::server>(value, settings);
}

constexpr const char* kOneOrMore = "a number, 1 or more";

constexpr SettingDefinition kDefinitions[] = {
    {"STALLWATCH_DIR", "--dir", "FOLDER", "Where runs are kept (default: ./stallwatch-runs)", "a folder",
     ParseText<&Settings::folder>},
    {"STALLWATCH_STEPS", "--steps", "N", "Print the phase split every N steps (default: 0, never)",
     "a whole number of steps", ParseInteger<&Settings::split_every_steps, 0>},
    {"STALLWATCH_TRACE_MIB", "--trace-mib", "MIB",
     "The trace's size for each rank, above which old detail gives way (default: 256)",
     "a whole number of MiB, 1 or more", ParseInteger<&Settings::trace_mib, 1>},
    {"STALLWATCH_GPU", "--gpu", "MODE",
     "When to take kernel times with CUPTI: auto, always or off; passive also records no CUDA events "
     "(default: auto)",
     "auto, always, off or passive", ParseGpu},
    {"STALLWATCH_IGNORE", "--ignore", "ID,...", "Findings to keep quiet about",
     "a list of the ids that `stallwatch explain` shows", ParseIgnored},
    {"STALLWATCH_ALERTS", "--alerts", "FILE", "Append each alert to this file as a line of JSON", "a file",
     ParseText<&Settings::alerts_file>},
    {"STALLWATCH_ON_ALERT", "--on-alert", "COMMAND",
     "Run this shell command for each alert, with its JSON on standard input", "a command",
     ParseText<&Settings::on_alert>},
    {"STALLWATCH_KILL_STUCK", "--kill-stuck", "SECONDS",
     "End a job that is reported stuck and has made no progress for this long (default: 0, never)",
     "a number of seconds", ParseKillStuck},
    {"STALLWATCH_SERVER", "--server", "HOST:PORT", "The `stallwatch serve` that joins this job's hosts",
     "HOST:PORT", ParseServer},
    {"STALLWATCH_TOKEN_FILE", "--token-file", "FILE", "The file with the server's token", "a file",
     ParseText<&Settings::token_file>},
    {"STALLWATCH_TLS_CA", "--tls-ca", "FILE",
     "Reach the server by TLS, and trust the certificates in this file", "a file",
     ParseText<&Settings::tls_ca>},
    {"STALLWATCH_JOB", "--job", "NAME",
     "What tells this job's hosts from another's (default: its rendezvous address or its Slurm step)",
     "a name", ParseText<&Settings::job>},
    {"STALLWATCH_STUCK_AFTER", "--stuck-after", "SECONDS",
     "The shortest silence that is stuck; tripled before the first step (default: 10)",
     "a number of seconds, 1 or more", ParseThreshold<&Thresholds::stuck_s>},
    {"STALLWATCH_WARN_PERCENT", "--warn-percent", "PERCENT",
     "The share of the time that a lasting slowness must cost to be a warning (default: 20)",
     "a number from 1 to 100", ParseWarningPercent},
    {"STALLWATCH_SLOW_STEP", "--slow-step", "SECONDS",
     "The shortest step that can be a slow step (default: 1)", "a number of seconds, 0.1 or more",
     ParseSlowStep},
    {"STALLWATCH_SLOW_STEP_FACTOR", "--slow-step-factor", "N",
     "How many times the usual a slow step takes (default: 5)", kOneOrMore,
     ParseThreshold<&Thresholds::slow_step_factor>},
    {"STALLWATCH_BACKWARD_FACTOR", "--backward-factor", "N",
     "How many times forward a slow backward takes (default: 3.5)", kOneOrMore,
     ParseThreshold<&Thresholds::backward_factor>},
    {"STALLWATCH_GROWTH_MIB", "--growth-mib", "MIB",
     "The steady growth of memory that is reported (default: 400)", kOneOrMore,
     ParseThreshold<&Thresholds::memory_growth_mib>},
};

}  // namespace

std::span<const SettingDefinition> SettingDefinitions() { return kDefinitions; }

bool SettingDefinition::Apply(const std::string& value, std::span<const std::string_view> finding_ids,
                              Settings& settings) const {
  Settings changed = settings;
  const auto is_known = [&](const std::string& id) { return std::ranges::count(finding_ids, id) > 0; };
  if (!parse(value, changed) || !std::ranges::all_of(changed.thresholds.ignored, is_known)) return false;
  settings = std::move(changed);
  return true;
}

Settings SettingsFromEnvironment(std::span<const std::string_view> finding_ids,
                                 std::vector<std::string>& problems) {
  Settings settings;
  for (const SettingDefinition& definition : kDefinitions) {
    const char* value = std::getenv(definition.variable);
    if (value == nullptr || value[0] == '\0' || definition.Apply(value, finding_ids, settings)) continue;
    problems.push_back(absl::StrFormat("%s=%s is not %s; using the default", definition.variable,
                                       MaskSecrets(value), definition.expected));
  }
  return settings;
}

}  // namespace stallwatch
