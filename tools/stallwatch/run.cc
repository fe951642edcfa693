#include <absl/strings/str_format.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <filesystem>

#include "collector/base/file.h"
#include "collector/base/settings.h"
#include "tools/stallwatch/commands.h"
#include "tools/stallwatch/installation.h"

namespace stallwatch {
namespace {

// The command may change its folder before it starts Python, and the user must still find what is written.
void PinPath(const char* variable, const std::string& default_path) {
  const char* const given = std::getenv(variable);
  const std::string path = given != nullptr && given[0] != '\0' ? given : default_path;
  std::error_code error;
  const std::filesystem::path pinned = std::filesystem::absolute(path, error);
  if (!path.empty() && !error) setenv(variable, pinned.c_str(), 1);
}

int Run(const Arguments& arguments) {
  for (const SettingDefinition& setting : SettingDefinitions()) {
    if (!arguments.Has(setting.option)) continue;
    const std::string value = arguments.Get(setting.option);
    if (Settings unused; !setting.parse(value, unused)) {
      Fail(absl::StrFormat("%s %s is not %s; using the default", setting.option, value, setting.expected));
      unsetenv(setting.variable);
    } else {
      setenv(setting.variable, value.c_str(), 1);
    }
  }
  PinPath("STALLWATCH_DIR", Settings().folder);
  PinPath("STALLWATCH_ALERTS", "");
  if (const absl::StatusOr<std::string> shim = PreloadPath(); !shim.ok()) {
    Fail(absl::StrFormat("not watching: %s", shim.status().message()));
  } else {
    // Last, since sanitizers and allocators want to be first.
    const char* others = std::getenv("LD_PRELOAD");
    setenv("LD_PRELOAD", (others != nullptr && others[0] != '\0' ? others + (":" + *shim) : *shim).c_str(),
           1);
  }
  std::vector<std::string> words = arguments.All("COMMAND");
  std::vector<char*> pointers(words.size() + 1, nullptr);
  for (size_t index = 0; index < words.size(); ++index) pointers[index] = words[index].data();
  // The command takes our place, and so has our process id, signals and exit status.
  execvp(pointers[0], pointers.data());
  const int status_as_in_shells = errno == ENOENT ? 127 : 126;
  Fail(ErrnoError("cannot run " + words[0]));
  return status_as_in_shells;
}

}  // namespace

Command RunCommand() {
  Command command{"run", "Run a command and watch its training", {}, Run};
  for (const SettingDefinition& setting : SettingDefinitions()) {
    command.options.push_back({Option::kValue, setting.option, setting.value_name,
                               absl::StrFormat("%s [%s]", setting.help, setting.variable)});
  }
  command.options.push_back({Option::kRemainingArguments, "COMMAND", "", "The command and its arguments"});
  return command;
}

Command PathCommand() {
  return {"path", "Print the library's path, for LD_PRELOAD", {}, [](const Arguments&) {
            const absl::StatusOr<std::string> shim = PreloadPath();
            return shim.ok() ? Print(*shim + "\n") : Fail(shim.status());
          }};
}

}  // namespace stallwatch
