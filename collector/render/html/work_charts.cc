#include "collector/render/html/work_charts.h"

#include <absl/strings/str_format.h>

#include <algorithm>
#include <cmath>

#include "collector/base/text.h"
#include "collector/ledger/work_parts.h"
#include "collector/render/html/svg.h"

namespace stallwatch {
namespace {

constexpr double kMinShareInTree = 0.002;
constexpr double kMinShareToUnfold = 0.2;
constexpr size_t kMaxRooflinePoints = 60;
constexpr double kRooflineHeight = 340;
constexpr double kRooflineLeft = 96;
constexpr double kRooflineTop = 16;

std::string ModuleRow(const RankView& view, const StepWork& work, const ModulePart& module, double share) {
  const double forward_share = work.has_times ? Share(Seconds(module.forward_ns), work.step_s) : share;
  std::string figures;
  if (work.has_times) {
    figures = absl::StrFormat("%s + %s", FormatFineDuration(Seconds(module.forward_ns)),
                              FormatFineDuration(Seconds(module.backward_ns)));
  }
  if (module.flops > 0) figures += (figures.empty() ? "" : ", ") + FormatFlops(module.flops);
  if (module.parameters > 0) figures += ", " + FormatLargeCount(module.parameters) + " parameters";
  if (module.line != nullptr) figures += ", at " + view.timeline.Place(*module.line);
  const std::string instances = module.instances > 1 ? absl::StrFormat("%d x ", module.instances) : "";
  return absl::StrFormat(
      "<span class=share><i class=%s style=\"width:%.1f%%\"></i><i class=backward "
      "style=\"width:%.1f%%\"></i></span>"
      "<b>%s</b> <code>%s</code> <small>%s%s: %s</small>",
      work.has_times ? "forward" : "other", 100 * forward_share, 100 * (share - forward_share),
      FormatPercent(share), EscapeHtml(module.name.substr(module.name.rfind('.') + 1)), instances,
      EscapeHtml(module.type), EscapeHtml(figures));
}

// Maps a range of whole powers of ten onto a range of the chart.
struct LogAxis {
  static LogAxis Around(double least, double most, double from, double to) {
    const double first = std::floor(std::log10(least));
    return {first, std::max(first + 1, std::ceil(std::log10(most))), from, to};
  }
  double At(double value) const { return from + (to - from) * (std::log10(value) - first) / (last - first); }

  double first;
  double last;
  double from;
  double to;
};

std::string RooflineGrid(const LogAxis& x, const LogAxis& y) {
  std::string svg = Label(x.to, y.from + 36, "end", "operations for each byte");
  for (int power = static_cast<int>(x.first); power <= x.last; ++power) {
    const double at = x.At(std::pow(10, power));
    svg += Rectangle(at, y.to, 1, y.from - y.to, "class=grid") +
           Label(at, y.from + 19, "middle", FormatFigure(std::pow(10, power)));
  }
  for (int power = static_cast<int>(y.first); power <= y.last; ++power) {
    const double at = y.At(std::pow(10, power));
    svg += Rectangle(x.from, at, x.to - x.from, 1, "class=grid") +
           Label(x.from - 6, at + 4, "end", FormatFlops(std::pow(10, power)) + "/s");
  }
  return svg;
}

// The memory limits the rate up to the ridge, and the arithmetic beyond it.
std::string Roof(const LogAxis& x, const LogAxis& y, double peak, double bytes_per_s, Arithmetic arithmetic) {
  const double start = std::max(std::pow(10, x.first), std::pow(10, y.first) / bytes_per_s);
  return absl::StrFormat(R"(<polyline class=beyond points="%.1f,%.1f %.1f,%.1f %.1f,%.1f"/>)", x.At(start),
                         y.At(start * bytes_per_s), x.At(peak / bytes_per_s), y.At(peak), x.to, y.At(peak)) +
         Label(x.to - 4, y.At(peak) - 6, "end",
               absl::StrFormat("dense peak in %s: %s/s", ArithmeticName(arithmetic), FormatFlops(peak)));
}

}  // namespace

std::string ModuleTree(const RankView& view, const StepWork& work) {
  const auto share_of = [&](const ModulePart& module) {
    return std::min(
        1.0, work.has_times ? Share(Seconds(module.ns()), work.step_s) : Share(module.flops, work.flops));
  };
  std::vector<ModulePart> modules = WorkByModule(view.stacks(), work);
  std::erase_if(modules, [&](const ModulePart& module) { return share_of(module) < kMinShareInTree; });
  if (modules.empty()) return "";
  std::string html;
  for (size_t index = 0; index < modules.size(); ++index) {
    const ModulePart& module = modules[index];
    const uint32_t next_depth = index + 1 < modules.size() ? modules[index + 1].depth : 0;
    const std::string row = ModuleRow(view, work, module, share_of(module));
    if (next_depth > module.depth) {
      absl::StrAppendFormat(&html, "<details%s><summary>%s</summary>",
                            share_of(module) >= kMinShareToUnfold ? " open" : "", row);
      continue;
    }
    html += "<p>" + row + "</p>";
    for (uint32_t depth = module.depth; depth > next_depth; --depth) html += "</details>";
  }
  const std::string keys = work.has_times ? Key("forward", "forward") + Key("backward", "backward") +
                                                (view.rank.UsesGpu() ? "by the time of kernels" : "")
                                          : "without kernel times, the shares are of the operations";
  return "<div class=tree>" + html + "</div><p class=keys>" + keys + "</p>";
}

std::string RooflineChart(const RankView& view, const StepWork& work) {
  std::vector<OperatorPart> points = WorkByOperator(view.stacks(), work);
  std::erase_if(
      points, [](const OperatorPart& part) { return !(part.ns() > 0 && part.flops > 0 && part.bytes > 0); });
  points.resize(std::min(points.size(), kMaxRooflinePoints));
  if (points.empty()) return "";
  const auto intensity = [](const OperatorPart& part) { return part.flops / part.bytes; };
  const auto rate = [](const OperatorPart& part) { return part.flops / Seconds(part.ns()); };
  const double peak = work.peak_flops_per_s.value_or(0);
  const double bytes_per_s = peak > 0 ? PeakBytesPerSecond(*view.rank.Device()).value_or(0) : 0;
  std::vector<double> intensities;
  std::vector<double> rates;
  for (const OperatorPart& point : points) {
    intensities.push_back(intensity(point));
    rates.push_back(rate(point));
  }
  if (bytes_per_s > 0) {
    intensities.push_back(peak / bytes_per_s);
    rates.push_back(peak);
  }
  const auto x = LogAxis::Around(std::ranges::min(intensities), std::ranges::max(intensities), kRooflineLeft,
                                 kWidth - kRight);
  const auto y =
      LogAxis::Around(std::ranges::min(rates), std::ranges::max(rates), kRooflineHeight, kRooflineTop);

  std::string svg = RooflineGrid(x, y);
  if (bytes_per_s > 0) svg += Roof(x, y, peak, bytes_per_s, work.arithmetic);
  for (const OperatorPart& point : points) {
    const double share = std::min(1.0, Share(Seconds(point.ns()), work.step_s));
    const std::string tip = absl::StrFormat(
        "%s %s: %s of a step, at %s/s%s", point.name, point.arguments, FormatPercent(share),
        FormatFlops(rate(point)), point.line != nullptr ? ", from " + view.timeline.Place(*point.line) : "");
    absl::StrAppendFormat(&svg, R"(<circle cx="%.1f" cy="%.1f" r="%.1f" class=%s><title>%s</title></circle>)",
                          x.At(intensity(point)), y.At(rate(point)), 3 + 20 * std::sqrt(share),
                          point.backward_ns > point.forward_ns ? "backward" : "forward", EscapeHtml(tip));
  }
  return Svg(kRooflineHeight + 44, "The rate of each operator against its operations for each byte", svg) +
         "<p class=keys>" + Key("forward", "forward") + Key("backward", "backward") +
         "a circle's area shows its share of a step" +
         (bytes_per_s > 0 ? "" : "; this device's limits are unknown") + "</p>";
}

}  // namespace stallwatch
