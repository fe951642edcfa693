// The user's settings. Each is a STALLWATCH_* variable and an option of `stallwatch run`, and one table in
// settings.cc gives its names, its help and its parser.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "collector/base/thresholds.h"

namespace stallwatch {

enum class GpuTimingMode { kAuto, kAlways, kOff };

struct Settings {
  std::string folder = "stallwatch-runs";
  uint64_t split_every_steps = 0;
  // The trace may grow to this size for each rank.
  uint64_t trace_mib = 256;
  GpuTimingMode gpu = GpuTimingMode::kAuto;
  std::string alerts_file;
  std::string on_alert;
  double kill_stuck_s = 0;
  std::string server;
  std::string token_file;
  std::string tls_ca;
  std::string job;
  Thresholds thresholds;
};

struct SettingDefinition {
  const char* variable;
  const char* option;
  const char* value_name;
  const char* help;
  // This text completes the message "VALUE is not ...".
  const char* expected;
  // The parser returns false for a bad value, and then leaves `settings` as they were.
  bool (*parse)(const std::string& value, Settings& settings);
};

std::span<const SettingDefinition> SettingDefinitions();

// A bad value adds a line to `problems`, and the default applies.
Settings SettingsFromEnvironment(std::vector<std::string>& problems);

}  // namespace stallwatch
