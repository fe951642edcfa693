// The axes that the page's charts over steps share.
#pragma once

#include <algorithm>
#include <cmath>
#include <string>

#include "collector/base/numbers.h"
#include "collector/base/text.h"
#include "collector/render/html/svg.h"

namespace stallwatch {

// The left margin holds the labels of the vertical axis.
inline constexpr double kLeft = 64;
inline constexpr double kPlotWidth = kWidth - kLeft - kRight;
inline constexpr double kAxisHeight = 24;

// Returns an interval that is 1, 2 or 5 times a power of ten, and of which at most `count` fit into `range`.
inline double TickInterval(double range, int count) {
  const double power = std::pow(10, std::floor(std::log10(range / count)));
  for (const double factor : {1, 2, 5}) {
    if (power * factor * count >= range) return power * factor;
  }
  return power * 10;
}

struct StepAxis {
  // Returns the x at which the step begins.
  double X(double step) const {
    return kLeft + kPlotWidth * std::clamp((step - first) / (last - first + 1), 0.0, 1.0);
  }

  std::string Labels(double y) const {
    const double interval = std::max(1.0, TickInterval(last - first + 1, 9));
    std::string svg = Label(kLeft - 24, y + 19, "end", "step");
    const double start = std::ceil(first / interval) * interval;
    for (int tick = 0; tick < 10 && start + tick * interval <= last; ++tick) {
      svg += Label(X(start + tick * interval + 0.5), y + 19, "middle",
                   FormatCount(ClampToU64(start + tick * interval)));
    }
    return svg;
  }

  double first;
  double last;
};

// Draws grid lines and labels, from 0 at `bottom` up to `max_value` at `bottom - height`.
template <typename Format>
std::string ValueAxis(double max_value, double bottom, double height, Format format) {
  std::string svg;
  const double interval = TickInterval(max_value, 5);
  for (int tick = 0; tick * interval <= max_value; ++tick) {
    const double y = bottom - height * tick * interval / max_value;
    svg += Rectangle(kLeft, y, kPlotWidth, 1, "class=grid") +
           Label(kLeft - 6, y + 4, "end", format(tick * interval));
  }
  return svg;
}

}  // namespace stallwatch
