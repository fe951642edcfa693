// What the JSON of reports, alerts and `diff` has in common.
#pragma once

#include <nlohmann/json.hpp>
#include <string>

#include "proto/records.pb.h"

namespace stallwatch {

using Json = nlohmann::ordered_json;

// Bytes that are not UTF-8, as in some paths, are replaced. The output is ASCII alone, so no character in it
// can steer a terminal.
inline std::string Dump(const Json& json, int indent) {
  return json.dump(indent, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace) + "\n";
}

inline Json LocationJson(const pb::Frame* place) {
  if (place == nullptr) return nullptr;
  return {{"file", place->file()},
          {"line", place->line()},
          {"function", place->function()},
          {"source", place->source()}};
}

// Returns null for 0, which stands for a figure that is unknown.
template <typename Number>
Json KnownOrNull(Number figure) {
  return figure > 0 ? Json(figure) : Json();
}

}  // namespace stallwatch
