#include "proto/secrets/urls.h"

#include "proto/secrets/words.h"

namespace stallwatch {

// A password in a URL may hold an unescaped `/` or `@`, so this looks back from each `@` for the colon.
bool FindUrlCredentials(std::string_view text, size_t at_sign, SecretSink found) {
  if (!IsAlphanumeric(LetterAt(text, at_sign + 1)) && !IsAmong(LetterAt(text, at_sign + 1), "[{$%/."))
    return false;
  size_t begin = at_sign;
  while (begin > 0 && at_sign - begin < kLongestLookAhead && IsWordPart(text[begin - 1])) --begin;
  const size_t scheme_end = Slice(text, begin, at_sign).rfind("://");
  const bool has_scheme = scheme_end != std::string_view::npos;
  if (has_scheme) begin += scheme_end + 3;
  const size_t colon = SkipWhile(Slice(text, 0, at_sign), begin, [](char letter) { return letter != ':'; });
  const std::string_view user = Slice(text, begin, colon);
  const std::string_view password = Slice(text, colon + 1, at_sign);
  if (has_scheme && IsAmong('/', user)) return false;
  // Some services take the token as the user.
  if (has_scheme && IsSecretValue(Secrecy::kIfOpaque, user)) found(user);
  const bool is_port =
      IsDigit(LetterAt(password, 0)) && LetterAt(password, SkipWhile(password, 0, IsDigit)) == '/';
  const bool is_something_else =
      password.starts_with(':') || user.ends_with("mailto") || Slice(text, at_sign).starts_with("@sha256:");
  // Without a scheme, a letter or two is more likely a shape, as in `B:T@C`.
  const bool has_user =
      has_scheme || (IsAlphanumeric(LetterAt(user, user.size() - 1)) && password.size() > 2);
  if (!has_user || is_port || is_something_else) return false;
  if (IsPlaceholder(password)) return has_scheme;
  found(password);
  return false;
}

void FindJoinedPassword(std::string_view text, size_t quote, SecretSink found) {
  // Returns the closing quote of the string that is joined to the one that opens at `opening`, or 0.
  const auto end_of_previous_string = [&](size_t opening) -> size_t {
    const size_t end = Slice(text, 0, opening).find_last_not_of(" +");
    return IsQuote(LetterAt(text, end)) ? end : 0;
  };
  const size_t closing = end_of_previous_string(quote);
  if (closing == 0) return;
  const size_t opening = Slice(text, 0, closing).rfind(text[closing]);
  if (opening == std::string_view::npos || LetterAt(text, end_of_previous_string(opening) - 1) != ':') return;
  const std::string_view password = Slice(text, opening + 1, closing);
  if (!IsPlaceholder(password)) found(password);
}

void FindPasswordInCutUrl(std::string_view text, size_t begin, SecretSink found) {
  const std::string_view near = Slice(text, 0, begin + kLongestLookAhead);
  const size_t colon =
      SkipWhile(near, begin, [](char letter) { return IsNamePart(letter) || IsAmong(letter, ".%"); });
  if (LetterAt(text, colon) != ':') return;
  size_t end =
      SkipWhile(near, colon + 1, [](char letter) { return IsWordPart(letter) && !IsAmong(letter, "@/{"); });
  if (Slice(text, colon, end).ends_with("...")) end -= 3;
  const std::string_view password = Slice(text, colon + 1, end);
  if (MayBeCutAt(text, end) && !std::ranges::all_of(password, IsDigit)) found(password);
}

}  // namespace stallwatch
