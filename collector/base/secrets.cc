#include "collector/base/secrets.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <unistd.h>

#include <algorithm>
#include <mutex>
#include <vector>

#include "collector/base/file.h"

namespace stallwatch {
namespace {

constexpr size_t kMaxValues = 512;
// Linux allows an environment and a command line about this much together.
constexpr size_t kLargestSettings = 2 << 20;

class JobSecrets {
 public:
  JobSecrets() {
    for (char** variable = environ; variable != nullptr && *variable != nullptr; ++variable)
      Learn(SplitSetting(*variable));
  }

  void Learn(const NamedValue& setting) {
    const std::scoped_lock lock(mutex_);
    FindSecretsInSetting(setting.name, setting.value, [&](std::string_view value) { values_.Add(value); });
  }

  void Find(std::string_view text, TextKind kind, SecretSink found) {
    const std::scoped_lock lock(mutex_);
    values_.Find(text, kind, found);
  }

 private:
  std::mutex mutex_;
  SecretValues values_;
};

// The object is never destroyed, because other threads may still be masking when the program ends.
JobSecrets& TheJobSecrets() {
  static auto* const secrets = new JobSecrets;
  return *secrets;
}

}  // namespace

std::vector<std::string_view> FindSecrets(std::string_view text, TextKind kind) {
  std::vector<std::string_view> secrets;
  const auto add = [&](std::string_view secret) { secrets.push_back(secret); };
  FindSecretsByShape(text, kind, add);
  FindSecretsByContext(text, kind, add);
  TheJobSecrets().Find(text, kind, add);
  return secrets;
}

std::string MaskParts(std::string_view text, std::vector<std::string_view> secrets) {
  std::ranges::sort(secrets, {}, [](std::string_view secret) { return secret.data(); });
  std::string masked;
  size_t done = 0;
  for (const std::string_view secret : secrets) {
    const size_t begin = secret.data() - text.data();
    if (begin > done || masked.empty()) masked.append(text.substr(done, begin - done)).append(kMask);
    done = std::max(done, begin + secret.size());
  }
  return masked.append(text.substr(done));
}

std::string MaskSecrets(std::string_view text, TextKind kind) {
  return MaskParts(text, FindSecrets(text, kind));
}

void LearnSecretsOfProcess(int pid) {
  for (const char* file : {"/environ", "/cmdline"}) {
    const std::string words =
        ReadRegularFile(absl::StrCat("/proc/", pid, file), kLargestSettings).value_or("");
    std::string_view previous;
    for (const absl::string_view each : absl::StrSplit(words, absl::ByChar('\0'))) {
      const std::string_view word(each.data(), each.size());
      TheJobSecrets().Learn(SplitSetting(word, previous));
      previous = word;
    }
  }
}

void SecretValues::Add(std::string_view value) {
  if (values_.size() < kMaxValues) values_.emplace(value);
}

void SecretValues::Find(std::string_view text, TextKind kind, SecretSink found) const {
  for (const std::string& value : values_) FindSecretByValue(text, kind, value, found);
}

}  // namespace stallwatch
