// Finds secrets by what stands before them: a name such as `password`, a call such as `login(`, a scheme such
// as `Bearer`, or the user in a URL (urls.h). It reads Python, JSON, shell commands and sentences alike, and
// has only a single line that may be cut off, so it does not parse. It only keeps track of whether it is
// inside a string.
#include <bitset>

#include "proto/secrets/search.h"
#include "proto/secrets/urls.h"
#include "proto/secrets/words.h"

namespace stallwatch {
namespace {

constexpr char kStringPrefixes[][3] = {"b", "br", "f", "fr", "r", "rb", "rf", "u"};
constexpr char kSchemes[][7] = {"basic", "bearer", "digest", "token"};
// Any string that is passed to one of these by position is a credential.
constexpr char kLoginCalls[][15] = {"auth",           "authenticate", "basicauth",  "httpbasicauth",
                                    "httpdigestauth", "login",        "save_token", "secretstr",
                                    "set_password",   "set_token",    "set_api_key"};
// After a secret's name, these introduce the value that it has if none is given.
constexpr char kFallbackWords[][8] = {"default", "else", "or"};
// A sentence may have one of these between a name and its value.
constexpr char kLinkingWords[][9] = {"given", "is", "provided", "was"};
// After a secret's name and a colon, one of these shows that a sentence goes on, as in "bad password: try
// again".
constexpr char kSentenceWords[][8] = {"a",       "an",  "at",  "cannot", "check", "could", "enter",
                                      "invalid", "is",  "it",  "must",   "no",    "not",   "please",
                                      "see",     "set", "the", "too",    "try",   "use",   "wrong"};
// The first argument of any other call says where to find a value, as in `getenv("DB")`.
constexpr char kConversions[][7] = {"bytes", "format", "str"};
// After these commands, a short option gives a password. Elsewhere it may give a port or a parent folder.
struct PasswordOption {
  char command[14];
  char letter;
};
constexpr PasswordOption kPasswordOptions[] = {
    {"7z", 'p'},          {"ipmitool", 'P'},     {"ldapsearch", 'w'}, {"login", 'p'},
    {"mariadb", 'p'},     {"mongo", 'p'},        {"mongodump", 'p'},  {"mongoexport", 'p'},
    {"mongoimport", 'p'}, {"mongorestore", 'p'}, {"mongosh", 'p'},    {"mosquitto_pub", 'P'},
    {"mysql", 'p'},       {"mysqladmin", 'p'},   {"mysqldump", 'p'},  {"redis-cli", 'a'},
    {"sqlcmd", 'P'},      {"sshpass", 'p'},      {"unrar", 'p'},      {"unzip", 'P'},
    {"zip", 'P'}};

constexpr bool IsSpace(char letter) { return letter == ' ' || letter == '\t'; }

class ContextSearch {
 public:
  ContextSearch(std::string_view text, TextKind kind, SecretSink found)
      : text_(text), kind_(kind), found_(found) {}

  void Run();

 private:
  // What stands between a name and its value.
  enum class Link { kNone, kEquals, kColon, kComma, kSpace };

  char At(size_t at) const { return LetterAt(text_, at); }
  std::string_view Near(size_t at) const { return Slice(text_, 0, at + kLongestLookAhead); }
  size_t SkipSpaces(size_t at) const { return SkipWhile(Near(at), at, IsSpace); }
  // Messages quote source lines between backticks.
  bool IsCode() const {
    return (kind_ == TextKind::kSource || in_backticks_) && quote_ == '\0' && !in_comment_;
  }

  void Report(size_t begin, size_t end);
  void TrackStrings(size_t at);
  void ReadName(size_t begin, size_t end);
  Link ReadLink(std::string_view name, size_t& at) const;
  void ReadValue(std::string_view name, Secrecy secrecy, size_t at);
  size_t StartOfString(size_t at) const;
  size_t EndOfString(std::string_view text, size_t begin) const;
  size_t SkipScheme(size_t at) const;
  void ReadString(Secrecy secrecy, size_t begin);
  void ReadBareValue(Secrecy secrecy, Link link, size_t begin);
  void ReadExpression(size_t at, bool is_tuple);
  size_t StartOfTupleValues(size_t begin, size_t end) const;
  void ReadArguments(size_t open);
  void ReadUserOption(size_t at);
  void ReadFormatArguments(size_t at);

  const std::string_view text_;
  const TextKind kind_;
  const SecretSink found_;
  size_t reported_until_ = 0;
  char quote_ = '\0';  // The quote that opened the string that the search is in.
  bool in_comment_ = false;
  bool in_backticks_ = false;
  std::bitset<128> password_letters_;  // The password options of the commands so far.
  Secrecy fallback_secrecy_ = Secrecy::kNone;
};

void ContextSearch::Run() {
  for (size_t at = 0; at < text_.size();) {
    const size_t end = SkipWhile(text_, at, IsNamePart);
    if (end > at) {
      if (at >= reported_until_) ReadName(at, end);
      at = end;
      continue;
    }
    if (text_[at] == '@' && !IsCode()) {
      const bool has_placeholder = FindUrlCredentials(text_, at, found_);
      if (has_placeholder && quote_ != '\0') ReadFormatArguments(at);
    }
    if (Slice(text_, at).starts_with("://")) FindPasswordInCutUrl(text_, at + 3, found_);
    if (quote_ != '\0' && text_[at] == '@' && At(at - 1) == quote_) FindJoinedPassword(text_, at - 1, found_);
    TrackStrings(at);
    ++at;
  }
}

void ContextSearch::Report(size_t begin, size_t end) {
  found_(Slice(text_, begin, end));
  reported_until_ = std::max(reported_until_, end);
}

void ContextSearch::TrackStrings(size_t at) {
  const char letter = text_[at];
  if (letter == '`' && kind_ == TextKind::kMessage) {
    in_backticks_ = !in_backticks_;
    in_comment_ = false;
    quote_ = '\0';
  }
  if (letter == '#' && IsCode()) in_comment_ = true;
  if (!IsQuote(letter) || At(at - 1) == '\\') return;
  const bool is_apostrophe = letter == '\'' && IsLetter(At(at - 1)) && IsLetter(At(at - 2)) && !IsCode();
  if (letter == quote_) {
    quote_ = '\0';
  } else if (quote_ == '\0' && !is_apostrophe) {
    quote_ = letter;
  }
}

void ContextSearch::ReadName(size_t begin, size_t end) {
  const std::string_view name = Slice(text_, begin, end);
  for (const PasswordOption& known : kPasswordOptions) {
    if (name == known.command) password_letters_[known.letter] = true;
  }
  if (name.starts_with('-') && IsLetter(LetterAt(name, 1)) && password_letters_[name[1]] && !IsCode()) {
    if (name.size() > 2) return ReadBareValue(Secrecy::kAlways, Link::kEquals, begin + 2);
    return ReadValue(name, Secrecy::kAlways, end);
  }
  if (name == "-u" || name == "--user") return ReadUserOption(end);
  if (At(end) == '(' && IsOneOf(name, kLoginCalls)) return ReadArguments(end);
  if (name == "Basic" && At(end) == ' ') return ReadBareValue(Secrecy::kIfOpaque, Link::kSpace, end + 1);
  if (fallback_secrecy_ != Secrecy::kNone && IsCode() && IsOneOf(name, kFallbackWords)) {
    const size_t string = StartOfString(SkipSpaces(At(end) == '=' ? end + 1 : end));
    if (string != 0) ReadString(fallback_secrecy_, string);
    return;
  }
  const bool is_tag = At(begin - 1) == '<' && At(end) == '>';
  if (!is_tag && !IsAmong(At(end), "=:!\"'\\ \t,")) return;
  Secrecy secrecy = SecrecyOfName(name);
  if (is_tag) {
    const std::string_view content =
        Slice(text_, end + 1, SkipWhile(Near(end), end, [](char letter) { return letter != '<'; }));
    const size_t content_end = end + 1 + content.size();
    if (Slice(text_, content_end).starts_with("</") && IsSecretValue(secrecy, content))
      Report(end + 1, content_end);
    return;
  }
  if (secrecy == Secrecy::kAlways && IsCode()) {
    if (const size_t values = StartOfTupleValues(begin, end); values != 0)
      return ReadExpression(values, /*is_tuple=*/true);
  }
  if (At(end) == ',') return;
  if (secrecy == Secrecy::kIfOpaque) {
    const std::string_view before = Slice(text_, 0, begin);
    const bool is_in_query = At(end) == '=' && (before.ends_with('?') || before.ends_with('&'));
    if (is_in_query || before.ends_with("API ") || before.ends_with("api "))
      secrecy = Secrecy::kUnlessVocabulary;
  }
  if (secrecy == Secrecy::kNone) return;
  // In `"token": value`, the value is outside the string that the name is in.
  const char quote = quote_;
  if (At(end) == quote) quote_ = '\0';
  ReadValue(name, secrecy, end);
  quote_ = quote;
}

// Moves `at` from the end of the name to the start of its value.
ContextSearch::Link ContextSearch::ReadLink(std::string_view name, size_t& at) const {
  const size_t name_begin = at - name.size();
  if (At(at) == '\\') ++at;
  const bool is_quoted = IsQuote(At(at));
  if (is_quoted) ++at;
  if (is_quoted && At(at) == ']') ++at;
  at = SkipSpaces(at);
  Link link = Link::kSpace;
  if (At(at) == '=' || (IsAmong(At(at), ":!") && At(at + 1) == '=')) {
    link = Link::kEquals;
    at += At(at + 1) == '=' ? 2 : 1;
  } else if (At(at) == ':' && At(at + 1) != ':') {
    link = Link::kColon;
    ++at;
    // In `password: str = "abc"`, the type comes first.
    const size_t type_end =
        SkipWhile(Near(at), at, [](char letter) { return IsNamePart(letter) || IsAmong(letter, " .[]|"); });
    if (IsCode() && At(type_end) == '=') at = type_end + 1;
  } else if (is_quoted) {
    // A comma gives a value in `getenv("TOKEN", "abc")` and `["--token", "abc"]`, but not in a list of
    // fields.
    const bool takes_value =
        name.starts_with('-') || At(name_begin - 2) == '(' || std::ranges::none_of(name, IsLower);
    if (At(at) != ',' || !takes_value) return Link::kNone;
    link = Link::kComma;
    ++at;
  } else if (const size_t end = SkipWhile(Near(at), at, IsLower);
             IsOneOf(Slice(text_, at, end), kLinkingWords)) {
    at = At(end) == ':' ? end + 1 : end;
  }
  at = SkipSpaces(at);
  return link;
}

void ContextSearch::ReadValue(std::string_view name, Secrecy secrecy, size_t at) {
  const bool is_option = name.starts_with('-');
  const Link link = ReadLink(name, at);
  if (link == Link::kNone || (link == Link::kSpace && IsCode())) return;
  if (link != Link::kSpace && link != Link::kColon) fallback_secrecy_ = secrecy;
  if (const size_t string = StartOfString(at); string != 0) {
    const std::string_view value = Slice(text_, string, EndOfString(Near(string), string));
    const bool is_another_name =
        value.starts_with('-') || (IsAmong('_', value) && std::ranges::none_of(value, IsLower) &&
                                   SecrecyOfName(value) != Secrecy::kNone);
    if (link != Link::kComma || !is_another_name) ReadString(secrecy, string);
    // The secret may be joined on, as in `"Bearer " + "abc"`.
    if (IsCode() && link != Link::kComma && (secrecy == Secrecy::kAlways || SkipScheme(string) != string))
      ReadExpression(string + value.size() + 1, /*is_tuple=*/false);
    return;
  }
  if (IsCode() && secrecy == Secrecy::kAlways && link != Link::kComma && IsLetter(At(at)))
    return ReadExpression(at, /*is_tuple=*/false);
  if (IsAmong(At(at), "([") && link != Link::kSpace && link != Link::kComma) {
    if (secrecy == Secrecy::kAlways || name.ends_with("auth") || name.ends_with("credentials"))
      ReadArguments(at);
    if (IsCode() || IsQuote(At(at + 1))) return;
  }
  if (link == Link::kComma || (kind_ == TextKind::kName && link != Link::kEquals)) return;
  const size_t digits_end = SkipWhile(Near(at), at, IsDigit);
  const bool is_whole_number = digits_end >= at + 2 && At(digits_end) != '.';
  if (IsCode() && !(secrecy == Secrecy::kAlways && is_whole_number)) return;
  // A sentence about a backward pass is not about a password.
  if ((name == "pass" || name.ends_with("-pass")) && !is_option && link != Link::kEquals) return;
  if (is_option && link == Link::kSpace && At(at) == '-') return;
  ReadBareValue(secrecy, is_option ? Link::kEquals : link, at);
}

// Returns where the content of a string that opens at `at` begins, or 0 if none opens there.
size_t ContextSearch::StartOfString(size_t at) const {
  const size_t prefix_end = SkipWhile(Slice(text_, 0, at + 2), at, IsLetter);
  if (IsOneOf(Slice(text_, at, prefix_end), kStringPrefixes)) at = prefix_end;
  if (At(at) == '\\') ++at;
  const char quote = At(at);
  if (!IsQuote(quote)) return 0;
  // In `print("password: " + typed)`, the quote closes a string.
  if (quote == quote_ && (at + 1 == text_.size() || IsAmong(At(at + 1), " ),+.%]}"))) return 0;
  return At(at + 1) == quote && At(at + 2) == quote ? at + 3 : at + 1;
}

// A string that was cut off ends with the text, or with the quotation that it is in.
size_t ContextSearch::EndOfString(std::string_view text, size_t begin) const {
  const char quote = text_[begin - 1];
  const bool is_nested = At(begin - 2) == '\\';
  for (size_t at = begin; at < text.size(); ++at) {
    if (text[at] == quote || (in_backticks_ && Slice(text, at).starts_with("...`"))) return at;
    if (text[at] != '\\') continue;
    if (is_nested && At(at + 1) == quote) return at;
    ++at;
  }
  return text.size();
}

size_t ContextSearch::SkipScheme(size_t at) const {
  const size_t end = SkipWhile(Near(at), at, IsLetter);
  return At(end) == ' ' && IsOneOf(Slice(text_, at, end), kSchemes) ? end + 1 : at;
}

void ContextSearch::ReadString(Secrecy secrecy, size_t begin) {
  const size_t value_begin = SkipScheme(begin);
  const std::string_view value = Slice(text_, value_begin, EndOfString(Near(begin), begin));
  if (value_begin != begin && !IsPlainWord(value)) secrecy = Secrecy::kAlways;
  // Cookies are a list with spaces, which would pass for a phrase.
  if (secrecy == Secrecy::kUnlessVocabulary && IsAmong('=', value) && IsAmong(';', value))
    secrecy = Secrecy::kAlways;
  if (IsSecretValue(secrecy, value)) Report(value_begin, EndOfString(text_, begin));
}

// A value without quotes ends with its word, or where the next setting of a query or a list begins.
size_t EndOfBareValue(std::string_view text, size_t begin) {
  size_t end = begin;
  for (; end < text.size() && IsWordPart(text[end]); ++end) {
    if (IsAmong(text[end], "&;,") && LetterAt(text, SkipWhile(text, end + 1, IsNamePart)) == '=') break;
  }
  const std::string_view closers = IsAmong('{', Slice(text, begin, end)) ? ",;:.)]\\" : ",;:.)]}\\";
  while (end > begin && IsAmong(text[end - 1], closers)) --end;
  return end;
}

void ContextSearch::ReadBareValue(Secrecy secrecy, Link link, size_t begin) {
  if (const size_t after_scheme = SkipScheme(begin); after_scheme != begin && link != Link::kSpace) {
    begin = after_scheme;
    secrecy = Secrecy::kAlways;
    link = Link::kEquals;
  }
  const size_t end = EndOfBareValue(Near(begin), begin);
  const std::string_view value = Slice(text_, begin, end);
  if (link == Link::kColon && At(end) == ' ' && IsOneOf(value, kSentenceWords)) return;
  // A comment may hold code, as in `# token = argmax(logits)`.
  if (in_comment_ && secrecy != Secrecy::kAlways && IsAmong('(', value)) return;
  // A sentence may simply go on, as in "the password is wrong".
  if (link == Link::kSpace) {
    const bool is_unlike_words = CountNumbers(value) > 0 || std::ranges::all_of(value, IsUpper) ||
                                 IsSecretValue(Secrecy::kIfOpaque, value);
    if (!is_unlike_words || IsAmong('=', Slice(value, 0, value.find_last_not_of('=')))) return;
    secrecy = std::min(secrecy, Secrecy::kUnlessVocabulary);
  }
  if (IsSecretValue(secrecy, value)) Report(begin, EndOfBareValue(text_, begin));
}

// Returns where the values begin, for a name among the targets of `user, password = ...`, and otherwise 0.
size_t ContextSearch::StartOfTupleValues(size_t begin, size_t end) const {
  const auto is_in_targets = [](char letter) { return IsNamePart(letter) || IsAmong(letter, "., "); };
  const size_t sign = SkipWhile(Near(end), end, is_in_targets);
  if (At(sign - 1) != ' ' || At(sign) != '=' || At(sign + 1) != ' ') return 0;
  while (begin > 0 && end - begin < kLongestLookAhead && is_in_targets(text_[begin - 1])) --begin;
  const bool is_in_call = IsAmong(At(begin - 1), "([{=");
  return !is_in_call && IsAmong(',', Slice(text_, begin, sign)) ? sign + 1 : 0;
}

// Reports the strings that may become the value of the expression at `at`, such as the default in
// `getenv("DB", "abc")`.
void ContextSearch::ReadExpression(size_t at, bool is_tuple) {
  int depth = 0;
  std::string_view last_name;
  for (const std::string_view near = Near(at); at < near.size(); ++at) {
    const char letter = text_[at];
    if (IsAmong(letter, "([{")) ++depth;
    if (IsAmong(letter, ")]}")) --depth;
    if (depth < 0) return;
    if (IsAmong(letter, "#`;:") || (letter == ',' && depth == 0 && !is_tuple)) return;
    if (const size_t string = StartOfString(at); string != 0) {
      const size_t end = EndOfString(near, string);
      const bool is_key = At(at - 1) == '[' || (At(at - 1) == '(' && !IsOneOf(last_name, kConversions));
      // A keyword argument is judged by its own name.
      if (!is_key && At(at - 1) != '=' && end > string + 2) ReadString(Secrecy::kAlways, string);
      at = end;
    } else if (const size_t end = SkipWhile(near, at, IsNamePart); end > at) {
      last_name = Slice(text_, at, end);
      if (last_name == "if" || last_name == "for") return;
      at = end - 1;
    }
  }
}

// Reports the strings that stand alone in the call, tuple or list that opens at `open`.
void ContextSearch::ReadArguments(size_t open) {
  int depth = 0;
  for (size_t at = open; at < Near(open).size(); ++at) {
    if (IsAmong(text_[at], "([{")) ++depth;
    if (IsAmong(text_[at], ")]}")) {
      --depth;
      if (depth == 0) return;
    }
    if (depth != 1 || (at != open && text_[at] != ',')) continue;
    const size_t string = StartOfString(SkipSpaces(at + 1));
    if (string == 0) continue;
    ReadString(Secrecy::kAlways, string);
    at = std::max(reported_until_, EndOfString(Near(string), string));
  }
}

// Reads the password in `curl -u me:password`. Docker's `-u 1000:1000` has none.
void ContextSearch::ReadUserOption(size_t at) {
  const size_t user = SkipWhile(Near(at), at, [](char letter) { return IsAmong(letter, "\"', ="); });
  const size_t colon =
      SkipWhile(Near(user), user, [](char letter) { return IsWordPart(letter) && letter != ':'; });
  if (!IsCode() && At(colon) == ':' && !IsDigit(At(user)) && At(colon + 1) != '/')
    ReadBareValue(Secrecy::kAlways, Link::kEquals, colon + 1);
}

// Reads the arguments that fill the string that `at` is in, as in `"db://me:{}@host".format("abc")` and
// `"db://me:%s@host" % "abc"`.
void ContextSearch::ReadFormatArguments(size_t at) {
  const size_t closing = SkipWhile(Near(at), at, [&](char letter) { return letter != quote_; });
  const size_t next = SkipSpaces(closing + 1);
  constexpr std::string_view kFormatCall = ".format(";
  if (Slice(text_, next).starts_with(kFormatCall)) return ReadArguments(next + kFormatCall.size() - 1);
  if (At(next) != '%') return;
  const size_t operand = SkipSpaces(next + 1);
  if (At(operand) == '(') return ReadArguments(operand);
  if (const size_t string = StartOfString(operand); string != 0) ReadString(Secrecy::kAlways, string);
}

}  // namespace

void FindSecretsByContext(std::string_view text, TextKind kind, SecretSink found) {
  ContextSearch(text, kind, found).Run();
}

}  // namespace stallwatch
