#include "collector/live/observe/source_loops.h"

#include <absl/strings/ascii.h>

namespace stallwatch {
namespace {

bool BeginsWithKeyword(std::string_view code, std::string_view keyword) {
  if (code.starts_with("async ")) code.remove_prefix(std::string_view("async ").size());
  if (!code.starts_with(keyword) || code.size() == keyword.size()) return false;
  const char next = code[keyword.size()];
  return !absl::ascii_isalnum(next) && next != '_';
}

// Text in triple quotes may be indented less than the code that it is part of.
bool HasOddTripleQuotes(std::string_view line) {
  bool is_odd = false;
  for (const std::string_view quotes : {R"(""")", "'''"}) {
    for (size_t at = line.find(quotes); at != std::string_view::npos;
         at = line.find(quotes, at + quotes.size()))
      is_odd = !is_odd;
  }
  return is_odd;
}

}  // namespace

SourceLoops LoopsAroundLastLine(std::span<const std::string_view> lines) {
  SourceLoops loops;
  size_t min_indent = SIZE_MAX;
  bool is_in_text = false;
  for (size_t number = lines.size(); number > 0 && min_indent > 0; --number) {
    const std::string_view line = lines[number - 1];
    if (number < lines.size() && HasOddTripleQuotes(line)) is_in_text = !is_in_text;
    // A line that closes a bracket belongs to a statement that began further up.
    const size_t indent = line.find_first_not_of(" \t\f");
    if (is_in_text || indent >= min_indent ||
        std::string_view("#)]}").find(line[indent]) != std::string_view::npos)
      continue;
    min_indent = indent;
    const std::string_view code = line.substr(indent);
    if (BeginsWithKeyword(code, "def") || BeginsWithKeyword(code, "class")) break;
    const bool is_while = BeginsWithKeyword(code, "while");
    if (!is_while && !BeginsWithKeyword(code, "for")) continue;
    loops.first_lines.push_back(number);
    loops.is_endless |= is_while || number == lines.size();
  }
  return loops;
}

}  // namespace stallwatch
