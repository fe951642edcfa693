// The rules by which a module gets its name, which a step's work and the holders of memory share.
#pragma once

#include <algorithm>
#include <cstdio>
#include <optional>
#include <string_view>

#include "shim/events/work_records.h"
#include "shim/python/api.h"

namespace stallwatch::shim {

inline constexpr int kMaxModuleDepth = 24;

template <size_t size>
void CopyText(std::string_view text, char (&room)[size]) {
  size_t length = std::min(text.size(), size - 1);
  // The text is not cut within a character.
  while (length > 0 && length < text.size() && (text[length] & 0xC0) == 0x80) --length;
  std::snprintf(room, size, "%.*s", static_cast<int>(length), text.data());
}

// Returns the name without its number if it is one of a series, or else nothing. A few layers with numbers in
// their names, as `layer1` to `layer4` of a ResNet, are no series.
inline std::optional<std::string_view> StemOfSeries(std::string_view name, const Object& siblings) {
  const std::string_view stem(name.data(), name.find_last_not_of("0123456789") + 1);
  if (stem.size() == name.size()) return std::nullopt;
  char sixth[sizeof(WorkModuleRecord::name)];
  std::snprintf(sixth, sizeof(sixth), "%.*s6", static_cast<int>(stem.size()), stem.data());
  return stem.empty() || siblings.Item(sixth) ? std::optional(stem) : std::nullopt;
}

}  // namespace stallwatch::shim
