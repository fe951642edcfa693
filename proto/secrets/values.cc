// Finds the secrets in a job's environment and command line, and then those same values in its text.
#include <cstring>

#include "proto/secrets/search.h"
#include "proto/secrets/words.h"

namespace stallwatch {
namespace {

// A shorter value would match all over the text, and is a switch such as `1` or `yes` more often than not.
constexpr size_t kShortestValue = 4;
constexpr size_t kShortestPart = 6;
constexpr size_t kShortestDistinctValue = 8;

int HexDigit(char letter) {
  const size_t digit = std::string_view("0123456789abcdef").find(ToLower(letter));
  return digit != std::string_view::npos ? static_cast<int>(digit) : -1;
}

// A password is escaped in a URL, but an error quotes it as the client has decoded it.
void ReportDecoded(std::string_view value, SecretSink found) {
  char decoded[256];
  if (!IsAmong('%', value) || value.size() > sizeof(decoded)) return;
  size_t size = 0;
  for (size_t at = 0; at < value.size(); ++at, ++size) {
    const int high = HexDigit(LetterAt(value, at + 1));
    const int low = HexDigit(LetterAt(value, at + 2));
    decoded[size] = value[at];
    if (value[at] != '%' || high < 0 || low < 0) continue;
    decoded[size] = static_cast<char>(16 * high + low);
    at += 2;
  }
  if (size >= kShortestValue) found({decoded, size});
}

// A job takes `me:password` or a list of keys apart. A plain word is left alone unless it comes last, since
// it is probably a user or a scheme.
void ReportParts(std::string_view value, SecretSink found) {
  for (size_t at = 0, end = 0; at < value.size(); at = end + 1) {
    end = SkipWhile(value, at, [](char letter) { return !IsAmong(letter, ":;,| \n\"'"); });
    const std::string_view part = Slice(value, at, end);
    if (part.size() >= kShortestPart && part != value && (!IsPlainWord(part) || end == value.size()))
      found(part);
  }
}

Secrecy SecrecyOfSetting(std::string_view name, std::string_view value) {
  // DB_PWD is a password, but APPTAINER_PWD is the job's folder, which is in the name of all its files.
  if (name == "PWD" || (name.ends_with("PWD") && LooksLikePath(value))) return Secrecy::kNone;
  const Secrecy secrecy = SecrecyOfName(name);
  // An environment has no dictionaries, so a key there opens something.
  return secrecy == Secrecy::kIfOpaque && name.ends_with("KEY") ? Secrecy::kUnlessVocabulary : secrecy;
}

}  // namespace

NamedValue SplitSetting(std::string_view word, std::string_view previous_word) {
  const size_t name_end =
      SkipWhile(word, 0, [](char letter) { return IsNamePart(letter) || IsAmong(letter, ".+"); });
  const bool follows_option = previous_word.starts_with('-') && !IsAmong('=', previous_word);
  const bool has_own_name = LetterAt(word, name_end) == '=';
  // The value of `--password` may have an equals sign of its own.
  if (follows_option && !word.starts_with('-') &&
      (!has_own_name || SecrecyOfName(previous_word) != Secrecy::kNone))
    return {previous_word, word};
  if (has_own_name) return {Slice(word, 0, name_end), Slice(word, name_end + 1)};
  return word.starts_with('-') ? NamedValue{word, {}} : NamedValue{{}, word};
}

void FindSecretsInSetting(std::string_view name, std::string_view value, SecretSink found) {
  const auto report = [&](std::string_view secret) {
    if (secret.size() < kShortestValue) return;
    found(secret);
    ReportDecoded(secret, found);
  };
  if (IsSecretValue(SecrecyOfSetting(name, value), value)) {
    report(value);
    ReportParts(value, found);
  }
  // Python's -c gives a program. Values that only look random are left out, since a run's id or a folder's
  // name would then be masked in every path.
  FindSecretsByContext(value, name == "-c" ? TextKind::kSource : TextKind::kName, report);
  FindSecretsByShape(value, TextKind::kName, report);
}

void FindSecretByValue(std::string_view text, TextKind kind, std::string_view value, SecretSink found) {
  // A password such as `test` must not eat into `test_loader`, nor into a path that tells whose code a frame
  // is.
  const bool is_common = value.size() < kShortestDistinctValue || (IsPlainWord(value) && value.size() < 12);
  if (value.size() < kShortestValue || (is_common && kind == TextKind::kName)) return;
  const auto continues_word = [&](size_t at) {
    return IsAlphanumeric(LetterAt(text, at)) || LetterAt(text, at) == '_';
  };
  for (size_t at = 0; at < text.size(); at += value.size()) {
    // Unlike string_view::find, memmem takes linear time.
    const void* match = memmem(text.data() + at, text.size() - at, value.data(), value.size());
    if (match == nullptr) break;
    at = static_cast<const char*>(match) - text.data();
    if (!is_common || (!continues_word(at - 1) && !continues_word(at + value.size())))
      found(Slice(text, at, at + value.size()));
  }

  // The text may have been cut off within the value.
  const std::string_view start = Slice(value, 0, kShortestValue);
  for (size_t at = text.find(start), size = 0; at < text.size(); at = text.find(start, at + size)) {
    const std::string_view rest = Slice(text, at);
    size = std::ranges::mismatch(rest, value).in1 - rest.begin();
    if (size == value.size() || (is_common && continues_word(at - 1))) continue;
    if (MayBeCutAt(text, at + size)) found(Slice(rest, 0, size));
  }
}

}  // namespace stallwatch
