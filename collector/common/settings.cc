#include "collector/common/settings.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_format.h>

#include <cmath>
#include <cstdlib>

namespace stallwatch {
namespace {

bool ParseFolder(const std::string& value, Settings& settings) {
  if (!value.empty()) settings.folder = value;
  return !value.empty();
}

bool ParseSteps(const std::string& value, Settings& settings) {
  uint64_t steps = 0;
  if (!absl::SimpleAtoi(value, &steps)) return false;
  settings.split_every_steps = steps;
  return true;
}

bool ParseStuck(const std::string& value, Settings& settings) {
  double seconds = 0;
  if (!absl::SimpleAtod(value, &seconds) || !std::isfinite(seconds) || seconds < 1) return false;
  settings.stuck_s = seconds;
  return true;
}

constexpr SettingDefinition kDefinitions[] = {
    {"STALLWATCH_DIR", "--dir", "FOLDER", "Where runs are kept (default: ./stallwatch-runs)", "a folder",
     ParseFolder},
    {"STALLWATCH_STEPS", "--steps", "N", "Print the phase split every N steps (default: 0, never)",
     "a whole number of steps", ParseSteps},
    {"STALLWATCH_STUCK_AFTER", "--stuck-after", "SECONDS",
     "The shortest silence that is stuck; tripled before the first step (default: 10)",
     "a number of seconds, 1 or more", ParseStuck},
};

}  // namespace

std::span<const SettingDefinition> SettingDefinitions() { return kDefinitions; }

Settings SettingsFromEnvironment(std::vector<std::string>& problems) {
  Settings settings;
  for (const SettingDefinition& definition : kDefinitions) {
    const char* value = std::getenv(definition.variable);
    if (value == nullptr || value[0] == '\0' || definition.parse(value, settings)) continue;
    problems.push_back(
        absl::StrFormat("%s=%s is not %s; using the default", definition.variable, value, definition.expected));
  }
  return settings;
}

}  // namespace stallwatch
