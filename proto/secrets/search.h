// Finds tokens and passwords in a job's text, in three ways: by their shape, by what stands before them, and
// by their value where the job's environment or command line gives it. docs/secrets.md lists the rules.
//
// The shim compiles these searches too, since it must mask an exception's message before it cuts it. So they
// use no regular expressions, allocate nothing and throw nothing. Each looks ahead only a bounded distance
// unless it has found a secret, which it then skips, so the time is linear in the text.
#pragma once

#include <cstddef>
#include <string_view>

namespace stallwatch {

inline constexpr std::string_view kMask = "***";

enum class TextKind {
  kMessage,  // In `password=abc`, abc is the password.
  kSource,   // In a line of Python, abc is only a variable, except in strings and comments.
  kName,     // Names of files, hosts, functions and kernels hold hashes, so looking random is not enough.
};

// Refers to a function that is given each secret. Secrets come in any order, and may overlap.
class SecretSink {
 public:
  template <typename Function>
  SecretSink(const Function& function)
      : function_(&function), call_([](const void* erased, std::string_view secret) {
          (*static_cast<const Function*>(erased))(secret);
        }) {}

  void operator()(std::string_view secret) const {
    if (!secret.empty()) call_(function_, secret);
  }

 private:
  const void* function_;
  void (*call_)(const void*, std::string_view);
};

// Whether the text may have been cut off at `at`, so that a secret that ends there may be incomplete.
bool MayBeCutAt(std::string_view text, size_t at);

// These three functions give `found` parts of `text`.
void FindSecretsByShape(std::string_view text, TextKind kind, SecretSink found);
void FindSecretsByContext(std::string_view text, TextKind kind, SecretSink found);
void FindSecretByValue(std::string_view text, TextKind kind, std::string_view value, SecretSink found);

// Gives the values to look for, given a variable of the environment or an option of a command line. They last
// only for the call of `found`.
void FindSecretsInSetting(std::string_view name, std::string_view value, SecretSink found);

struct NamedValue {
  std::string_view name;
  std::string_view value;
};

// Takes an entry of the environment, or a word of a command line and the word before it.
NamedValue SplitSetting(std::string_view word, std::string_view previous_word = {});

}  // namespace stallwatch
