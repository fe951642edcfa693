#include "collector/render/html/charts.h"

#include <absl/strings/str_format.h>

#include <algorithm>
#include <cmath>

#include "collector/base/text.h"
#include "collector/render/html/axes.h"
#include "collector/render/sections.h"

namespace stallwatch {
namespace {

constexpr double kBandHeight = 18;
constexpr size_t kMaxBands = 8;
constexpr size_t kMaxHeatRows = 64;
constexpr size_t kMaxHeatColumns = 128;

std::string NameSteps(uint64_t first, uint64_t last) {
  return first >= last ? "step " + FormatCount(first)
                       : "steps " + FormatCount(first) + "-" + FormatCount(last);
}

// Puts the name inside a band that is wide enough, and otherwise on its side towards the middle of the chart.
std::string BandLabel(double left, double right, double y, const std::string& name) {
  if (right - left > 150) return Label(left + 4, y, "start", name);
  if (left < kWidth / 2) return Label(right + 4, y, "start", name);
  return Label(left - 4, y, "end", name);
}

// Draws a band over the steps of each finding, and returns the height that the bands take.
double AddFindingBands(std::string& svg, const RunData& run, const Rank& rank, const StepAxis& axis) {
  double y = 0;
  for (size_t index = 0; index < run.findings().size() && y < kMaxBands * kBandHeight; ++index) {
    const Finding& finding = run.findings()[index];
    if (finding.attempt != rank.info.attempt()) continue;
    constexpr double kMinWidth = 4;
    const double left = std::min(axis.X(finding.first_step), kWidth - kRight - kMinWidth);
    const double right =
        std::max(axis.X(std::max(finding.first_step, finding.last_step) + 1.0), left + kMinWidth);
    const std::string band =
        Rectangle(left, y + 1, right - left, kBandHeight - 3,
                  "class=" + std::string(SeverityName(finding.severity)), finding.message);
    const std::string name = BandLabel(left, right, y + 12, finding.id);
    absl::StrAppendFormat(&svg, R"(<a class=band href="#finding-%d">%s%s</a>)", index, band, name);
    y += kBandHeight;
  }
  return y;
}

// Returns the step time at the top of the chart. A few huge steps would flatten the rest, so they are cut
// off.
double ScaleOfSteps(const StepSeries& series) {
  std::vector<double> means;
  for (const StepSeries::Bucket& bucket : series.buckets())
    means.push_back(Share(Total(bucket.phase_ns), bucket.steps));
  std::ranges::sort(means);
  return 1.05 * std::max(1.0, std::min(means.back(), 3 * means[(means.size() - 1) * 9 / 10]));
}

}  // namespace

std::string StepChart(const RunData& run, const Rank& rank) {
  constexpr double kPlotHeight = 190;
  const StepSeries& series = run.PacedSeries(rank);
  if (series.buckets().empty()) return "";
  const StepAxis axis{1.0 * series.first_step(), 1.0 * series.last_step()};
  std::string svg;
  const double bottom = AddFindingBands(svg, run, rank, axis) + 10 + kPlotHeight;
  const double scale_ns = ScaleOfSteps(series);
  svg += ValueAxis(scale_ns, bottom, kPlotHeight, [](double ns) { return FormatFineDuration(Seconds(ns)); });

  StepSeries::Bucket all;
  for (size_t index = 0; index < series.buckets().size(); ++index) {
    const StepSeries::Bucket& bucket = series.buckets()[index];
    if (bucket.steps == 0) continue;
    all.Add(bucket);
    const uint64_t first = series.first_step() + index * series.steps_in_bucket();
    const uint64_t last = std::min(first + series.steps_in_bucket() - 1, series.last_step());
    const double left = axis.X(first);
    const double width = (axis.X(last + 1.0) - left) * (series.buckets().size() <= 64 ? 0.9 : 1);
    std::string tip = NameSteps(first, last) + ": " +
                      FormatFineDuration(Seconds(Share(Total(bucket.phase_ns), bucket.steps)));
    if (bucket.steps > 1) tip += ", the longest " + FormatFineDuration(Seconds(bucket.longest_ns));
    svg += "<g class=bar>";
    double y = bottom;
    for (const pb::Phase phase : kPhases) {
      const double mean_ns = Share(bucket.phase_ns[phase], bucket.steps);
      if (mean_ns == 0) continue;
      const double height = std::min(kPlotHeight * mean_ns / scale_ns, y - bottom + kPlotHeight);
      y -= height;
      svg += Rectangle(left, y, width, height, "class=" + std::string(PhaseName(phase)));
      absl::StrAppendFormat(&tip, "; %s %s", PhaseName(phase), FormatFineDuration(Seconds(mean_ns)));
    }
    if (bucket.longest_ns > scale_ns)
      svg += Rectangle(left, bottom - kPlotHeight - 6, width, 4, "class=beyond");
    svg += "<title>" + tip + "</title></g>\n";
  }

  std::string keys;
  for (const pb::Phase phase : kPhases)
    keys += all.phase_ns[phase] > 0 ? Key(PhaseName(phase), PhaseName(phase)) : "";
  if (all.longest_ns > scale_ns) keys += Key("beyond", "a step beyond the scale");
  if (series.steps_in_bucket() > 1)
    keys += "<span>a bar is the mean of " + FormatCount(series.steps_in_bucket(), "step") + "</span>";
  return Svg(bottom + kAxisHeight, "Phase times by step", svg + axis.Labels(bottom)) + "<p class=keys>" +
         keys + "</p>";
}

std::string RankHeatMap(const RunData& run) {
  std::vector<const Rank*> ranks = run.ranks();
  std::erase_if(ranks, [&](const Rank* rank) { return run.ExtrasOf(*rank).series.buckets().empty(); });
  if (ranks.size() < 2) return "";
  uint64_t first = UINT64_MAX, last = 0, steps_in_column = 1;
  for (const Rank* rank : ranks) {
    first = std::min(first, run.ExtrasOf(*rank).series.first_step());
    last = std::max(last, run.ExtrasOf(*rank).series.last_step());
  }
  while ((last - first) / steps_in_column >= kMaxHeatColumns) steps_in_column *= 2;
  const size_t columns = (last - first) / steps_in_column + 1;
  const size_t ranks_in_row = (ranks.size() - 1) / kMaxHeatRows + 1;

  // Where ranks share a row, the slowest shows.
  std::vector<std::vector<double>> own_ns((ranks.size() - 1) / ranks_in_row + 1,
                                          std::vector<double>(columns));
  std::vector<double> all_ns;
  for (size_t index = 0; index < ranks.size(); ++index) {
    const StepSeries& series = run.ExtrasOf(*ranks[index]).series;
    std::vector<StepSeries::Bucket> sums(columns);
    uint64_t step = series.first_step();
    for (const StepSeries::Bucket& bucket : series.buckets()) {
      sums[(step - first) / steps_in_column].Add(bucket);
      step += series.steps_in_bucket();
    }
    for (size_t column = 0; column < columns; ++column) {
      if (sums[column].steps == 0) continue;
      all_ns.push_back(
          Share(SaturatingSub(Total(sums[column].phase_ns), sums[column].peer_wait_ns), sums[column].steps));
      own_ns[index / ranks_in_row][column] = std::max(own_ns[index / ranks_in_row][column], all_ns.back());
    }
  }
  std::ranges::sort(all_ns);
  // The scale reaches at least 1.5 times its low end, so that small differences between ranks look small.
  const double low_ns = all_ns[all_ns.size() / 20];
  const double high_ns = std::max(all_ns[(all_ns.size() - 1) * 999 / 1000], 1.5 * low_ns);

  const StepAxis axis{1.0 * first, 1.0 * last};
  const double height = std::clamp(320.0 / own_ns.size(), 5.0, 22.0);
  const auto rows_for_label = static_cast<size_t>(std::ceil(14 / height));
  std::string svg;
  for (size_t row = 0; row < own_ns.size(); ++row) {
    const std::string name = "rank " + std::to_string(ranks[row * ranks_in_row]->number());
    if (row % rows_for_label == 0) svg += Label(kLeft - 6, (row + 0.5) * height + 8, "end", name);
    for (size_t column = 0; column < columns; ++column) {
      const double ns = own_ns[row][column];
      if (ns == 0) continue;
      const uint64_t step = first + column * steps_in_column;
      const double heat = std::clamp(Share(ns - low_ns, high_ns - low_ns), 0.0, 1.0);
      svg += Rectangle(axis.X(step), row * height + 4, axis.X(1.0 * step + steps_in_column) - axis.X(step),
                       height - 1, absl::StrFormat(R"(class=heat opacity="%.2f")", 0.1 + 0.9 * heat),
                       absl::StrFormat("%s%s, %s: %s", name, ranks_in_row > 1 ? " on" : "",
                                       NameSteps(step, std::min(last, step + steps_in_column - 1)),
                                       FormatFineDuration(Seconds(ns))));
    }
  }
  const double bottom = own_ns.size() * height + 4;
  return Svg(bottom + kAxisHeight, "Own time by rank and step", svg + axis.Labels(bottom)) +
         absl::StrFormat("<p class=keys>%s%s<span>step time without waits for peers or the GPU</span></p>",
                         Key("cool", FormatFineDuration(Seconds(low_ns))),
                         Key("heat", FormatFineDuration(Seconds(high_ns))));
}

}  // namespace stallwatch
