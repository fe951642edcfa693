// The pieces that the page's charts are drawn from.
#pragma once

#include <absl/strings/str_format.h>

#include <string>
#include <string_view>

#include "collector/render/document.h"

namespace stallwatch {

// Every chart has this width, and this margin on its right.
inline constexpr double kWidth = 1000;
inline constexpr double kRight = 24;

inline std::string Svg(double height, const char* label, const std::string& content) {
  return absl::StrFormat(R"(<svg viewBox="0 0 %.0f %.0f" role=img aria-label="%s">%s</svg>)", kWidth, height,
                         label, content);
}

inline std::string Rectangle(double x, double y, double width, double height, const std::string& attributes,
                             const std::string& tip = "") {
  return absl::StrFormat(R"(<rect x="%.2f" y="%.2f" width="%.2f" height="%.2f" %s>%s</rect>)", x, y, width,
                         height, attributes, tip.empty() ? "" : "<title>" + EscapeHtml(tip) + "</title>");
}

inline std::string Label(double x, double y, const char* anchor, const std::string& text) {
  return absl::StrFormat(R"(<text x="%.1f" y="%.1f" text-anchor=%s>%s</text>)", x, y, anchor,
                         EscapeHtml(text));
}

inline std::string Key(std::string_view css_class, std::string_view name) {
  return absl::StrFormat("<span><i class=%s></i>%s</span>", css_class, name);
}

}  // namespace stallwatch
