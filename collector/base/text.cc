#include "collector/base/text.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_replace.h>
#include <cxxabi.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <memory>

#include "collector/base/numbers.h"

namespace stallwatch {
namespace {

std::string TwoFigures(double value) { return absl::StrFormat("%.*f", value < 9.95 ? 1 : 0, value); }

std::string ThreeFigures(double value) {
  if (value < 9.995) return absl::StrFormat("%.2f", value);
  return absl::StrFormat("%.*f", value < 99.95 ? 1 : 0, value);
}

// Returns the length in bytes of the UTF-8 character that `text` begins with, or 0 if that character is
// invalid, is a control character, or changes the direction of the text.
size_t PrintableLength(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return lead >= 0x20 && lead != 0x7F ? 1 : 0;
  if (lead < 0xC2 || lead > 0xF4) return 0;
  const size_t length = std::countl_one(lead);
  if (length > text.size()) return 0;
  uint32_t code = lead & (0x7F >> length);
  for (size_t i = 1; i < length; ++i) {
    if ((text[i] & 0xC0) != 0x80) return 0;
    code = code << 6 | (text[i] & 0x3F);
  }
  // A code below the smallest for its length is an overlong encoding or, under U+00A0, a control character.
  constexpr uint32_t kSmallest[] = {0, 0, 0xA0, 0x800, 0x10000};
  const bool reorders = (code >= 0x202A && code <= 0x202E) || (code >= 0x2066 && code <= 0x2069);
  const bool invalid = code < kSmallest[length] || (code >= 0xD800 && code <= 0xDFFF) || code > 0x10FFFF;
  return reorders || invalid ? 0 : length;
}

// Each of the units is a thousand times the one before.
std::string WithPrefix(double figure, std::initializer_list<const char*> units) {
  const char* const* unit = units.begin();
  for (; figure >= 999.5 && unit + 1 != units.end(); ++unit) figure /= 1000;
  return FormatFigure(figure) + *unit;
}

}  // namespace

std::string FormatDuration(double seconds) {
  if (seconds < 0.00095) return absl::StrFormat("%.2f ms", seconds * 1000);
  if (seconds < 0.9995) return TwoFigures(seconds * 1000) + " ms";
  if (seconds < 119.5) return TwoFigures(seconds) + " s";
  const double minutes = std::round(seconds / 60);
  if (minutes < 60) return TwoFigures(seconds / 60) + " min";
  if (minutes < 48 * 60)
    return absl::StrFormat("%.0f h %.0f min", std::floor(minutes / 60), std::fmod(minutes, 60));
  return absl::StrFormat("%.0f h", minutes / 60);
}

std::string FormatCount(uint64_t count) {
  std::string digits = absl::StrCat(count);
  for (size_t end = digits.size(); end > 3; end -= 3) digits.insert(end - 3, 1, ',');
  return digits;
}

std::string FormatCount(uint64_t count, std::string_view noun) {
  return absl::StrFormat("%s %s%s", FormatCount(count), noun, count == 1 ? "" : "s");
}

std::string FormatFigure(double figure) {
  return figure >= 99.95 ? FormatCount(ClampToU64(figure + 0.5)) : absl::StrFormat("%.3g", figure);
}

std::string FormatLargeCount(double count) { return WithPrefix(count, {"", "K", "M", "B", "T"}); }

std::string FormatFlops(double flops) {
  return WithPrefix(flops, {" FLOP", " kFLOP", " MFLOP", " GFLOP", " TFLOP", " PFLOP", " EFLOP"});
}

std::string FormatPercent(double share) { return absl::StrFormat("%.0f%%", share * 100); }

std::string FormatFactor(double factor) { return TwoFigures(factor) + "x"; }

std::string FormatBytes(double bytes) {
  if (bytes < 999.5) return absl::StrFormat("%.0f B", bytes);
  for (const char* unit : {" KiB", " MiB", " GiB"}) {
    bytes /= 1024;
    if (bytes < 999.5) return TwoFigures(bytes) + unit;
  }
  return TwoFigures(bytes / 1024) + " TiB";
}

std::string FormatRanks(std::span<const uint32_t> sorted_ranks) {
  std::string text = sorted_ranks.size() == 1 ? "rank " : "ranks ";
  for (size_t first = 0, last = 0; first < sorted_ranks.size(); first = ++last) {
    while (last + 1 < sorted_ranks.size() && sorted_ranks[last + 1] == sorted_ranks[last] + 1) ++last;
    absl::StrAppend(&text, first > 0 ? ", " : "", sorted_ranks[first]);
    if (last > first) absl::StrAppend(&text, last > first + 1 ? "-" : ", ", sorted_ranks[last]);
  }
  return text;
}

std::string SignalName(uint32_t signal) {
  constexpr std::pair<uint32_t, const char*> kNames[] = {
      {SIGHUP, "SIGHUP"},   {SIGINT, "SIGINT"},   {SIGQUIT, "SIGQUIT"}, {SIGILL, "SIGILL"},
      {SIGABRT, "SIGABRT"}, {SIGBUS, "SIGBUS"},   {SIGFPE, "SIGFPE"},   {SIGKILL, "SIGKILL"},
      {SIGUSR1, "SIGUSR1"}, {SIGSEGV, "SIGSEGV"}, {SIGUSR2, "SIGUSR2"}, {SIGPIPE, "SIGPIPE"},
      {SIGALRM, "SIGALRM"}, {SIGTERM, "SIGTERM"}, {SIGXCPU, "SIGXCPU"}, {SIGXFSZ, "SIGXFSZ"}};
  for (const auto& [number, name] : kNames) {
    if (number == signal) return name;
  }
  return absl::StrCat("signal ", signal);
}

bool ContainsAny(std::string_view text, std::initializer_list<std::string_view> parts) {
  return std::ranges::any_of(
      parts, [&](std::string_view part) { return text.find(part) != std::string_view::npos; });
}

std::string Shorten(std::string_view text, size_t limit) {
  if (text.size() <= limit) return std::string(text);
  // The cut must not fall within a UTF-8 character.
  while (limit > 0 && (text[limit] & 0xC0) == 0x80) --limit;
  return std::string(text.substr(0, limit)) + "...";
}

std::string ShellWord(std::string_view text) {
  const auto is_plain = [](char letter) {
    return absl::ascii_isalnum(letter) || std::strchr("/._-", letter) != nullptr;
  };
  if (!text.empty() && std::ranges::all_of(text, is_plain)) return std::string(text);
  return "'" + absl::StrReplaceAll(std::string(text), {{"'", R"('\'')"}}) + "'";
}

std::string Printable(std::string_view text) {
  std::string safe;
  while (!text.empty()) {
    const size_t length = PrintableLength(text);
    if (length == 0) absl::StrAppendFormat(&safe, "\\x%02x", static_cast<unsigned char>(text[0]));
    safe.append(text.substr(0, length));
    text.remove_prefix(length == 0 ? 1 : length);
  }
  return safe;
}

std::string FormatFineDuration(double seconds) {
  if (seconds >= 100) return FormatDuration(seconds);
  if (seconds <= 0) return "0";
  if (seconds >= 0.9995) return ThreeFigures(seconds) + " s";
  if (seconds >= 0.9995e-3) return ThreeFigures(seconds * 1e3) + " ms";
  return ThreeFigures(seconds * 1e6) + " us";
}

std::string FormatMib(double mebibytes) { return FormatBytes(mebibytes * (1 << 20)); }

std::string Demangle(const std::string& symbol) {
  // The demangler would take a plain name such as "f" for a type.
  if (!symbol.starts_with("_Z")) return symbol;
  const std::unique_ptr<char, void (*)(void*)> name(
      abi::__cxa_demangle(symbol.c_str(), nullptr, nullptr, nullptr), std::free);
  return name != nullptr ? name.get() : symbol;
}

}  // namespace stallwatch
