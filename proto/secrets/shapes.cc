// Finds the secrets that need no context: tokens with a well-known prefix, private keys, and long strings
// that look random.
#include "proto/secrets/search.h"
#include "proto/secrets/words.h"

namespace stallwatch {
namespace {

// The prefix stays, since it tells the reader which kind of token was there.
constexpr char kTokenPrefixes[][12] = {
    "AIza",        "AKIA",    "ASIA",     "GOCSPX-", "KGAT_", "SG.",      "api_org_", "dapi",
    "dckr_pat_",   "dop_v1_", "eyJ",      "gho_",    "ghp_",  "ghr_",     "ghs_",     "ghu_",
    "github_pat_", "glpat-",  "gsk_",     "hf_",     "hvs.",  "npm_",     "nvapi-",   "pplx-",
    "pypi-",       "r8_",     "rk_live_", "shpat_",  "sk-",   "sk_live_", "sk_test_", "wandb_v1_",
    "whsec_",      "xai-",    "xapp-",    "xoxa-",   "xoxb-", "xoxp-",    "xoxs-",    "ya29."};
// The path of a webhook is all that is needed to post to it.
constexpr char kWebhookPrefixes[][26] = {"hooks.slack.com/services/", "discord.com/api/webhooks/",
                                         "api.telegram.org/bot"};

constexpr size_t kLongestShape = 256;
constexpr size_t kShortestTokenBody = 12;
constexpr size_t kShortestRandom = 20;
// Hexadecimal keys have 128 bits or more, and shorter strings of one case are mostly names.
constexpr size_t kShortestOfOneCase = 32;
// This many characters of a secret that was cut off are enough to tell it from a word.
constexpr size_t kShortestCutBody = 4;
constexpr size_t kShortestCutRandom = 8;

constexpr bool IsBase64(char letter) { return IsNamePart(letter) || letter == '+' || letter == '/'; }

// Some tokens have several parts with dots between them. A file's extension is too short to be one.
size_t EndOfToken(std::string_view text, size_t at) {
  constexpr size_t kShortestPart = 8;
  size_t end = SkipWhile(text, at, IsNamePart);
  while (LetterAt(text, end) == '.') {
    const size_t next = SkipWhile(text, end + 1, IsNamePart);
    if (next - end <= kShortestPart) break;
    end = next;
  }
  return end;
}

// Tells the body of a token from the rest of a name such as hf_hub_download.
bool IsTokenBody(std::string_view text, size_t begin) {
  constexpr size_t kLongestWord = 23;
  const std::string_view near = Slice(text, 0, begin + kLongestShape);
  for (size_t at = begin;; ++at) {
    const std::string_view part = Slice(near, at, SkipWhile(near, at, IsAlphanumeric));
    at += part.size();
    const size_t shortest = MayBeCutAt(text, at) ? kShortestCutBody : kShortestTokenBody;
    if (part.size() > kLongestWord || (part.size() >= shortest && !IsPlainWord(part))) return true;
    if (!IsNamePart(LetterAt(near, at))) return false;
  }
}

std::string_view TokenPrefixOf(std::string_view text) {
  for (const char* prefix : kTokenPrefixes) {
    if (prefix[0] == LetterAt(text, 0) && text.starts_with(prefix)) return prefix;
  }
  return {};
}

// Returns the secret that follows a well-known prefix at `at`, or nothing.
std::string_view PrefixedSecretAt(std::string_view text, size_t at) {
  const std::string_view rest = Slice(text, at);
  if (const size_t body = at + TokenPrefixOf(rest).size(); body > at && IsTokenBody(text, body))
    return Slice(text, body, EndOfToken(text, body));
  for (const char* prefix : kWebhookPrefixes) {
    if (prefix[0] != rest[0] || !rest.starts_with(prefix)) continue;
    const size_t body = at + std::string_view(prefix).size();
    return Slice(text, body, SkipWhile(text, body, [](char each) { return IsBase64(each) || each == ':'; }));
  }
  return {};
}

void FindPrefixedSecrets(std::string_view text, SecretSink found) {
  for (size_t at = 0; at < text.size(); ++at) {
    // A word may also begin after an escape such as \n or %3D.
    const bool begins_word = !IsAlphanumeric(LetterAt(text, at - 1)) || LetterAt(text, at - 2) == '\\' ||
                             LetterAt(text, at - 3) == '%';
    if (!begins_word || !IsLetter(text[at])) continue;
    const std::string_view secret = PrefixedSecretAt(text, at);
    found(secret);
    at += secret.size();
  }
}

void FindPrivateKeys(std::string_view text, SecretSink found) {
  constexpr std::string_view kBegin = "-----BEGIN ";
  constexpr std::string_view kDashes = "-----";
  for (size_t at = text.find(kBegin); at < text.size(); at = text.find(kBegin, at)) {
    at += kBegin.size();
    const size_t label_end =
        SkipWhile(text, at, [](char letter) { return IsUpper(letter) || letter == ' '; });
    if (Slice(text, at, label_end).find("PRIVATE KEY") == std::string_view::npos) continue;
    at = text.find("-----END ", label_end);
    found(Slice(text, label_end + kDashes.size(), at));
  }
}

// The name that a value is given to, or the folder before it in a URL.
std::string_view NameBefore(std::string_view text, size_t at) {
  const std::string_view near = Slice(text, at - std::min(at, kLongestShape), at);
  size_t end = near.size();
  while (end > 0 && IsAmong(near[end - 1], "\"'=:/( ]")) --end;
  size_t begin = end;
  while (begin > 0 && IsNamePart(near[begin - 1])) --begin;
  return Slice(near, begin, end);
}

bool IsInUrl(std::string_view text, size_t at) {
  const std::string_view near = Slice(text, at - std::min(at, kLongestShape), at);
  return Slice(near, near.find_last_of(" \"'") + 1).find("://") != std::string_view::npos;
}

// A key in hexadecimal looks just like the hash of a commit or of a cached file, so its place has to decide.
bool IsKeyOfOneCase(std::string_view text, size_t begin, size_t end) {
  const std::string_view part = Slice(text, begin, end);
  if (std::ranges::none_of(part, IsLetter) || 10 * CountNumbers(part) < part.size()) return false;
  if (std::ranges::any_of(part, IsLower) && std::ranges::any_of(part, IsUpper)) return false;
  const bool has_extension = LetterAt(text, end) == '.' && IsLetter(LetterAt(text, end + 1));
  const bool is_in_path = LetterAt(text, begin - 1) == '/' || LetterAt(text, end) == '/';
  return !has_extension && (!is_in_path || IsInUrl(text, begin));
}

bool IsRandomPart(std::string_view text, size_t begin, size_t end) {
  const size_t size = end - begin;
  if (size < kShortestCutRandom) return false;
  const bool is_cut_string = IsAmong(LetterAt(text, begin - 1), "\"'") && MayBeCutAt(text, end);
  if ((size >= kShortestRandom || is_cut_string) && LooksRandom(Slice(text, begin, end))) return true;
  return (size >= kShortestOfOneCase || (is_cut_string && CountNumbers(Slice(text, begin, end)) > 2)) &&
         IsKeyOfOneCase(text, begin, end);
}

// Base64 has a `/`, `+`, `-` or `_` in one place of 32. Paths and names have many more.
bool IsRandomBase64(std::string_view run) {
  const size_t signs = run.size() - std::ranges::count_if(run, IsAlphanumeric);
  return run.size() >= kShortestOfOneCase && 7 * signs <= run.size() && LooksRandom(run);
}

bool HasPrefixedSecret(std::string_view text) {
  bool has_one = false;
  FindPrefixedSecrets(text, [&](std::string_view secret) { has_one |= !secret.empty(); });
  return has_one;
}

void FindRandomStrings(std::string_view text, TextKind kind, SecretSink found) {
  // Before its first string or comment, a source line has only identifiers.
  const size_t start = kind == TextKind::kSource ? text.find_first_of("\"'#") : 0;
  for (size_t at = start; at < text.size(); ++at) {
    const size_t begin = at;
    at = SkipWhile(text, at, IsBase64);
    const std::string_view run = Slice(text, begin, at);
    // C++ symbols and the names of AMD's matrix kernels look random too.
    if (run.size() < kShortestCutRandom || run.starts_with("_Z") || run.starts_with("Cijk_")) continue;
    const auto report = [&](size_t first, size_t end) {
      if (!NamesSomethingPublic(NameBefore(text, first))) found(Slice(text, first, end));
    };
    // A well-known token makes the path that it stands in look random. The letter before may begin an escape.
    if (IsRandomBase64(run) && !HasPrefixedSecret(Slice(text, begin - std::min<size_t>(begin, 1), at))) {
      report(begin + TokenPrefixOf(run).size(), at);
      continue;
    }
    for (size_t part = begin, end = 0; part < at; part = end + 1) {
      end = SkipWhile(text, part, IsAlphanumeric);
      if (IsRandomPart(text, part, end)) report(part + TokenPrefixOf(Slice(text, part, end)).size(), end);
    }
  }
}

}  // namespace

bool MayBeCutAt(std::string_view text, size_t at) {
  // Text is cut without an ellipsis only at limits above this one.
  constexpr size_t kShortestCutText = 100;
  return Slice(text, at).starts_with("...") || (at == text.size() && at >= kShortestCutText);
}

void FindSecretsByShape(std::string_view text, TextKind kind, SecretSink found) {
  FindPrefixedSecrets(text, found);
  FindPrivateKeys(text, found);
  if (kind != TextKind::kName) FindRandomStrings(text, kind, found);
}

}  // namespace stallwatch
