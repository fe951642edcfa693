// The STALLWATCH_* variables, each also an option of `stallwatch run`.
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
  uint64_t trace_mib = 256;  // for each rank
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
  const char* expected;
  bool (*parse)(const std::string& value, Settings& settings);  // changes nothing if the value is bad
};

std::span<const SettingDefinition> SettingDefinitions();

// A bad value adds a line to `problems`, and the default applies.
Settings SettingsFromEnvironment(std::vector<std::string>& problems);

}  // namespace stallwatch
