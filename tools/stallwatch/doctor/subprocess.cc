#include "tools/stallwatch/doctor/subprocess.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>

#include "collector/base/file.h"
#include "collector/base/spawn.h"
#include "collector/base/text.h"
#include "proto/shared_memory.h"

namespace stallwatch::doctor {
namespace {

constexpr size_t kMaxOutput = 1 << 20;

std::vector<std::string> EnvironmentWith(const std::map<std::string, std::string>& variables) {
  std::vector<std::string> entries;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string name(*entry, std::strcspn(*entry, "="));
    if (name == "LD_PRELOAD" || name.starts_with("STALLWATCH_") || variables.contains(name)) continue;
    entries.emplace_back(*entry);
  }
  for (const auto& [name, value] : variables) entries.push_back(absl::StrCat(name, "=", value));
  return entries;
}

std::string ReadBack(const Descriptor& file) {
  std::string text(kMaxOutput, '\0');
  text.resize(std::max<ssize_t>(pread(file.get(), text.data(), text.size(), 0), 0));
  return text;
}

bool AwaitExit(pid_t pid, double seconds, int& status) {
  const uint64_t deadline_ns = NowNs() + static_cast<uint64_t>(seconds * kSecond);
  while (waitpid(pid, &status, WNOHANG) == 0) {
    if (NowNs() > deadline_ns) return false;
    usleep(10'000);
  }
  return true;
}

std::string DescribeEnd(int status, const std::string& errors) {
  if (WIFSIGNALED(status)) return absl::StrCat("was ended by a signal: ", strsignal(WTERMSIG(status)));
  if (WEXITSTATUS(status) == 0) return "";
  const absl::string_view text = absl::StripAsciiWhitespace(errors);
  if (text.empty()) return absl::StrCat("exited with ", WEXITSTATUS(status));
  return absl::StrCat("failed: ", text.substr(text.rfind('\n') + 1));
}

}  // namespace

Outcome RunProgram(const std::vector<std::string>& command, double seconds,
                   const std::map<std::string, std::string>& variables) {
  // The output goes to files and not pipes, so that neither a talkative program nor a child that it leaves
  // behind can block the doctor.
  const Descriptor output(memfd_create("output", MFD_CLOEXEC));
  const Descriptor errors(memfd_create("errors", MFD_CLOEXEC));
  const absl::StatusOr<pid_t> pid =
      Spawn(command, {.redirections = {{output.get(), STDOUT_FILENO}, {errors.get(), STDERR_FILENO}},
                      .null_descriptors = {STDIN_FILENO},
                      .environment = EnvironmentWith(variables)});
  if (!pid.ok()) return {.failure = absl::StrCat("cannot be started: ", pid.status().message())};

  int status = 0;
  const bool finished = AwaitExit(*pid, seconds, status);
  if (!finished) {
    kill(*pid, SIGKILL);
    // This wait is limited too, since a process that is stuck in the driver survives SIGKILL.
    AwaitExit(*pid, 1, status);
  }
  Outcome outcome{ReadBack(output), ReadBack(errors)};
  outcome.failure =
      finished ? DescribeEnd(status, outcome.errors) : "did not finish in " + FormatDuration(seconds);
  return outcome;
}

std::vector<nlohmann::json> Outcome::Objects() const {
  std::vector<nlohmann::json> objects;
  for (const absl::string_view line : absl::StrSplit(output, '\n')) {
    nlohmann::json parsed =
        nlohmann::json::parse(line.begin(), line.end(), nullptr, /*allow_exceptions=*/false);
    if (parsed.is_object()) objects.push_back(std::move(parsed));
  }
  return objects;
}

std::string TextOf(const nlohmann::json& object, const char* key) {
  return object.contains(key) && object[key].is_string() ? object[key].get<std::string>() : "";
}

double NumberOf(const nlohmann::json& object, const char* key) {
  return object.contains(key) && object[key].is_number() ? object[key].get<double>() : 0;
}

}  // namespace stallwatch::doctor
