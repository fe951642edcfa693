#include "collector/render/html/memory_charts.h"

#include <absl/strings/str_format.h>

#include <algorithm>

#include "collector/ledger/memory_use.h"
#include "collector/render/html/axes.h"

namespace stallwatch {
namespace {

constexpr double kMemoryHeight = 150;
constexpr double kMemoryBottom = kMemoryHeight + 10;

struct StackedColumn {
  double left;
  double right;
  std::string name;
  KindBytes kinds;
};

std::string MemoryAxis(double scale_mib) {
  const double unit = scale_mib > 4096 ? 1024 : 1;
  return ValueAxis(scale_mib / unit, kMemoryBottom, kMemoryHeight,
                   [&](double value) { return absl::StrFormat("%g %s", value, unit > 1 ? "GiB" : "MiB"); });
}

std::string StackedChart(const std::vector<StackedColumn>& columns, const char* label,
                         const std::string& x_labels, const std::string& caption) {
  KindBytes highest;
  double scale = 0;
  for (const StackedColumn& column : columns) {
    scale = std::max(scale, 1.05 * column.kinds.Total());
    for (size_t kind = 0; kind < kHolderKindCount; ++kind)
      highest.bytes[kind] = std::max(highest.bytes[kind], column.kinds.bytes[kind]);
  }
  if (scale == 0) return "";
  const auto css_class = [](HolderKind kind) { return "held-" + std::string(HolderKindKey(kind)); };
  std::string svg = MemoryAxis(scale / kMebibyte);
  for (const StackedColumn& column : columns) {
    std::string tip = column.name + FormatBytes(column.kinds.Total());
    double y = kMemoryBottom;
    svg += "<g class=bar>";
    for (size_t index = 0; index < kHolderKindCount; ++index) {
      const auto kind = static_cast<HolderKind>(index);
      if (column.kinds[kind] == 0) continue;
      const double height = kMemoryHeight * column.kinds[kind] / scale;
      y -= height;
      svg += Rectangle(column.left, y, column.right - column.left, height, "class=" + css_class(kind));
      absl::StrAppendFormat(&tip, "; %s %s", HolderKindName(kind), FormatBytes(column.kinds[kind]));
    }
    svg += "<title>" + tip + "</title></g>\n";
  }
  std::string keys;
  for (size_t index = 0; index < kHolderKindCount; ++index) {
    const auto kind = static_cast<HolderKind>(index);
    if (highest[kind] > 0) keys += Key(css_class(kind), HolderKindName(kind));
  }
  return absl::StrFormat("%s<p class=keys>%s<span>%s</span></p>",
                         Svg(kMemoryBottom + kAxisHeight, label, svg + x_labels), keys, caption);
}

const PoolHistory* MainPoolOf(const RankView& view) {
  const std::vector<MemoryUse> peaks = MemoryPeaks(view);
  return peaks.empty() ? nullptr : view.rank.holders.Find(peaks.front().device);
}

KindBytes KindsOfPoint(const pb::MemoryCurve::Point& point) {
  KindBytes kinds;
  for (const bool is_fresh : {false, true}) {
    const auto& kib = is_fresh ? point.fresh_kib() : point.earlier_kib();
    for (int origin = 0; origin < kib.size(); ++origin)
      kinds[KindOfOrigin(static_cast<pb::Memory::Origin>(origin), is_fresh)] += kib[origin] << 10;
  }
  return kinds;
}

}  // namespace

std::string TensorsInBatchChart(const RankView& view) {
  const PoolHistory* const pool = MainPoolOf(view);
  if (pool == nullptr) return "";
  const int count = pool->curve.points_size();
  std::vector<StackedColumn> columns;
  columns.reserve(count);
  for (int index = 0; index < count; ++index) {
    columns.push_back({kLeft + kPlotWidth * index / count, kLeft + kPlotWidth * (index + 1) / count, "",
                       KindsOfPoint(pool->curve.points(index))});
  }
  return StackedChart(columns, "Tensors through one step", "", "one step, in the order of its allocations");
}

std::string TensorsByStepChart(const RankView& view) {
  const PoolHistory* const pool = MainPoolOf(view);
  if (pool == nullptr) return "";
  const std::vector<MemoryMoment>& moments = pool->moments;
  const uint64_t last_step = std::max({moments.front().step, moments.back().step, view.rank.history.steps()});
  const StepAxis axis{1.0 * moments.front().step, 1.0 * last_step};
  std::vector<StackedColumn> columns;
  // A table holds until the next one, since none is written while nothing changes.
  for (size_t index = 0; index < moments.size(); ++index) {
    const double end = index + 1 < moments.size() ? moments[index + 1].step : last_step + 1.0;
    columns.push_back({axis.X(moments[index].step), std::max(axis.X(end), axis.X(moments[index].step)),
                       "step " + FormatCount(moments[index].step) + ": ", moments[index].kinds});
  }
  return StackedChart(columns, "Tensors by step", axis.Labels(kMemoryBottom), "the run, at each step's peak");
}

std::string MemoryChart(const Rank& rank) {
  constexpr std::pair<const char*, uint32_t MemoryPoint::*> kKinds[] = {
      {"trainer", &MemoryPoint::trainer_mib},
      {"workers", &MemoryPoint::workers_mib},
      {"GPU", &MemoryPoint::gpu_mib}};
  const std::vector<MemoryPoint>& points = rank.memory;
  double scale_mib = 0;
  for (const MemoryPoint& point : points) {
    scale_mib = std::max(scale_mib, 1.1 * std::max({point.trainer_mib, point.workers_mib, point.gpu_mib}));
  }
  if (points.size() < 2 || scale_mib == 0) return "";
  const StepAxis axis{1.0 * points.front().step, 1.0 * points.back().step};
  std::string svg = MemoryAxis(scale_mib);
  std::string keys;
  for (const auto& [name, mib] : kKinds) {
    const uint32_t peak_mib = std::ranges::max(points, {}, mib).*mib;
    if (peak_mib == 0) continue;
    absl::StrAppendFormat(&svg, R"(<polyline class=%s points=")", name);
    for (const MemoryPoint& point : points) {
      absl::StrAppendFormat(&svg, "%.1f,%.1f ", axis.X(point.step + 0.5),
                            kMemoryBottom - kMemoryHeight * (point.*mib) / scale_mib);
    }
    svg += R"("></polyline>)";
    keys += Key(name, absl::StrFormat("%s, up to %s", name, FormatMib(peak_mib)));
  }
  return Svg(kMemoryBottom + kAxisHeight, "Memory by step", svg + axis.Labels(kMemoryBottom)) +
         "<p class=keys>" + keys + "</p>";
}

}  // namespace stallwatch
