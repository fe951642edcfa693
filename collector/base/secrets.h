// Masks the tokens and passwords in a job's text. Any thread may call these functions.
#pragma once

#include <absl/container/btree_set.h>

#include <string>
#include <string_view>
#include <vector>

#include "proto/secrets/search.h"

namespace stallwatch {

// Replaces each secret by `***`. Call this before the text is shortened, since half a secret is harder to
// recognise.
std::string MaskSecrets(std::string_view text, TextKind kind = TextKind::kMessage);

// Teaches MaskSecrets the secrets in the environment and the command line that process `pid` started with.
// MaskSecrets always knows those in the caller's own environment.
void LearnSecretsOfProcess(int pid);

// Holds values that are known to be secret. Their number is bounded, since each is looked for in every text.
class SecretValues {
 public:
  void Add(std::string_view value);
  void Find(std::string_view text, TextKind kind, SecretSink found) const;

 private:
  absl::btree_set<std::string> values_;
};

// Returns the parts of `text` that MaskSecrets would mask, in any order.
std::vector<std::string_view> FindSecrets(std::string_view text, TextKind kind);

// Masks `secrets`, which are views into `text`. Parts that touch or overlap get one mask between them.
std::string MaskParts(std::string_view text, std::vector<std::string_view> secrets);

}  // namespace stallwatch
