// The user's settings. Each is a STALLWATCH_* variable and an option of `stallwatch run`, and one table in
// settings.cc gives its names, its help and its parser.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "collector/base/thresholds.h"

namespace stallwatch {

// kChurn is for gpu-check alone. It switches kernel times on and off as often as it can.
enum class GpuTimingMode { kAuto, kAlways, kOff, kPassive, kChurn };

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
  // Returns false, and changes nothing, if the value is bad. STALLWATCH_IGNORE may name only `finding_ids`,
  // which the caller passes in because the findings are defined in a later stage.
  bool Apply(const std::string& value, std::span<const std::string_view> finding_ids,
             Settings& settings) const;

  const char* variable;
  const char* option;
  const char* value_name;
  const char* help;
  // This text completes the message "VALUE is not ...".
  const char* expected;
  // The parser checks only a value's form, and returns false for a bad one. Callers use Apply.
  bool (*parse)(const std::string& value, Settings& settings);
};

std::span<const SettingDefinition> SettingDefinitions();

// A bad value adds a line to `problems`, and the default applies.
Settings SettingsFromEnvironment(std::span<const std::string_view> finding_ids,
                                 std::vector<std::string>& problems);

}  // namespace stallwatch
