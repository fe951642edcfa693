// Judges single names and values: whether a name is one that secrets are given to, and whether a value looks
// like one. The shim compiles this too, so nothing here allocates or throws.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string_view>

namespace stallwatch {

// A value is judged by this many of its first characters.
inline constexpr size_t kLongestLookAhead = 256;

// Unlike the functions of <cctype>, these do not depend on the locale that the job has set.
constexpr bool IsLower(char letter) { return letter >= 'a' && letter <= 'z'; }
constexpr bool IsUpper(char letter) { return letter >= 'A' && letter <= 'Z'; }
constexpr bool IsDigit(char letter) { return letter >= '0' && letter <= '9'; }
constexpr bool IsLetter(char letter) { return IsLower(letter) || IsUpper(letter); }
constexpr bool IsAlphanumeric(char letter) { return IsLetter(letter) || IsDigit(letter); }
constexpr bool IsNamePart(char letter) { return IsAlphanumeric(letter) || letter == '_' || letter == '-'; }
constexpr char ToLower(char letter) {
  return IsUpper(letter) ? static_cast<char>(letter + 'a' - 'A') : letter;
}
constexpr bool IsQuote(char letter) { return letter == '"' || letter == '\''; }
constexpr bool IsWordPart(char letter) {
  return static_cast<unsigned char>(letter) > ' ' && !IsQuote(letter) && letter != '`';
}

constexpr bool IsAmong(char letter, std::string_view letters) {
  return letters.find(letter) != std::string_view::npos;
}

// These three functions accept any position, so that no text can make a search read out of bounds.
constexpr char LetterAt(std::string_view text, size_t at) { return at < text.size() ? text[at] : '\0'; }

constexpr std::string_view Slice(std::string_view text, size_t begin, size_t end = std::string_view::npos) {
  end = std::min(end, text.size());
  begin = std::min(begin, end);
  return {text.data() + begin, end - begin};
}

template <typename Predicate>
constexpr size_t SkipWhile(std::string_view text, size_t at, Predicate holds) {
  while (at < text.size() && holds(text[at])) ++at;
  return at;
}

// The list is in lower case, and the word in any. Lists are arrays of characters because pointers would have
// to be relocated in every process that loads the shim.
template <size_t count, size_t width>
bool IsOneOf(std::string_view word, const char (&list)[count][width]) {
  if (word.empty() || word.size() >= width) return false;
  return std::ranges::any_of(list, [&](const char* entry) {
    return entry[word.size()] == '\0' &&
           std::ranges::equal(word, std::string_view(entry, word.size()), {}, ToLower);
  });
}

// How much a name says about its value. Models have tokens and dictionaries have keys, so those two words
// alone do not make a secret.
enum class Secrecy {
  kNone,
  kIfOpaque,          // key, signature
  kUnlessVocabulary,  // token, auth
  kAlways,            // password, api_key, HF_TOKEN
};

// Takes snake_case, camelCase, --flags and Header-Names.
Secrecy SecrecyOfName(std::string_view name);

// Whether the name's value is a hash, an id, a model or a file, which are public though they may look opaque.
bool NamesSomethingPublic(std::string_view name);

bool IsSecretValue(Secrecy secrecy, std::string_view value);

// Whether the value only stands for another: `{password}`, `$TOKEN`, `%s`, `None` or a mask.
bool IsPlaceholder(std::string_view value);

// Whether the text has only letters, and all but the first in lower case.
bool IsPlainWord(std::string_view text);

// Whether the text mixes capitals and small letters as a generator does, and not as words in camelCase do.
bool LooksRandom(std::string_view text);

// A leading slash does not make a path, since a key in base64 may begin with one too.
bool LooksLikePath(std::string_view text);

// The number of separate runs of digits.
size_t CountNumbers(std::string_view text);

}  // namespace stallwatch
