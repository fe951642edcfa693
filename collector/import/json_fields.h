// Reads simdjson's values leniently. Only profiler_parser.cc includes this, as simdjson is slow to
// compile.
#pragma once

#include <simdjson.h>

#include <charconv>
#include <cstdint>
#include <optional>
#include <string_view>

namespace stallwatch::json {

using Value = simdjson::ondemand::value;

// Calls `visit(key, value)`. Returns false if `source` is no object, or is malformed.
template <typename Source, typename Visit>
bool ForEachField(Source& source, Visit visit) {
  simdjson::ondemand::object object;
  if (source.get_object().get(object) != simdjson::SUCCESS) return false;
  for (auto field : object) {
    std::string_view key;
    Value value;
    if (field.unescaped_key().get(key) != simdjson::SUCCESS ||
        field.value().get(value) != simdjson::SUCCESS) {
      return false;
    }
    visit(key, value);
  }
  return true;
}

// Returns a string's content, or any other value's first token, since ids and numbers come both ways.
inline std::string_view Text(Value& value) {
  std::string_view text = value.raw_json_token();
  if (text.starts_with('"')) return value.get_string().get(text) == simdjson::SUCCESS ? text : "";
  return text.substr(0, text.find_first_of(" \t\r\n"));
}

// Returns the whole text of a list, or "[]" for any other value.
inline std::string_view ListText(Value& value) {
  simdjson::ondemand::array list;
  std::string_view text;
  const bool is_list =
      value.get_array().get(list) == simdjson::SUCCESS && list.raw_json().get(text) == simdjson::SUCCESS;
  return is_list ? text : "[]";
}

inline std::optional<uint64_t> ToUnsigned(std::string_view text) {
  uint64_t number = 0;
  if (std::from_chars(text.data(), text.data() + text.size(), number).ec != std::errc()) return std::nullopt;
  return number;
}

inline std::optional<uint64_t> ToUnsigned(Value& value) { return ToUnsigned(Text(value)); }

// Microseconds since 1970 with three decimals do not fit a double, so the digits are read as they stand.
inline std::optional<int64_t> MicrosecondsAsNs(std::string_view text) {
  constexpr int64_t kLargestUs = 4'000'000'000'000'000;  // The sum of two still fits in nanoseconds.
  const char* const end = text.data() + text.size();
  int64_t whole = 0;
  auto [rest, error] = std::from_chars(text.data(), end, whole);
  if (error != std::errc() || whole > kLargestUs || whole < -kLargestUs) return std::nullopt;
  int64_t fraction_ns = 0;
  if (rest != end && *rest == '.') {
    ++rest;
    for (int64_t unit = 100; rest != end && *rest >= '0' && *rest <= '9'; unit /= 10) {
      fraction_ns += unit * (*rest - '0');
      ++rest;
    }
  }
  if (rest == end) return whole * 1000 + (text.starts_with('-') ? -fraction_ns : fraction_ns);
  // Other tools write the number with an exponent.
  long double number = 0;
  const std::from_chars_result result = std::from_chars(text.data(), end, number);
  if (result.ec != std::errc() || result.ptr != end || number > kLargestUs || number < -kLargestUs)
    return std::nullopt;
  return std::llround(number * 1000);
}

}  // namespace stallwatch::json
