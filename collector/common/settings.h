// The STALLWATCH_* variables, each also an option of `stallwatch run`.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace stallwatch {

inline constexpr double kDefaultStuckSeconds = 10;

struct Settings {
  std::string folder = "stallwatch-runs";
  uint64_t split_every_steps = 0;
  double stuck_s = kDefaultStuckSeconds;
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
