#include "collector/render/html/html_report.h"

#include <absl/strings/str_format.h>

#include <algorithm>

#include "collector/base/text.h"
#include "collector/render/html/charts.h"
#include "collector/render/html/flame_graph.h"
#include "collector/render/sections.h"
#include "collector/render/summary.h"
#include "collector/timeline/step_time.h"
#include "generated/page_style.h"

namespace stallwatch {
namespace {

constexpr size_t kMaxChartedRanks = 8;

constexpr const char* kHead = R"(<!doctype html>
<html lang=en><meta charset=utf-8>
<meta http-equiv=Content-Security-Policy content="default-src 'none'; style-src 'unsafe-inline'">
<meta name=viewport content="width=device-width, initial-scale=1">
)";

std::string Part(const std::string& title, const std::string& content) {
  return content.empty() ? "" : "<section><h2>" + EscapeHtml(title) + "</h2>" + content + "</section>\n";
}

std::string Folded(const std::string& title, const std::string& content, bool open = false) {
  if (content.empty()) return "";
  return absl::StrFormat("<details%s><summary>%s</summary>%s</details>\n", open ? " open" : "",
                         EscapeHtml(title), content);
}

std::string FindingCard(const Timeline& timeline, const Finding& finding, size_t index) {
  std::string html =
      absl::StrFormat("<article id=finding-%d class=%s><h3>%s</h3>", index, SeverityName(finding.severity),
                      EscapeHtml(FindingHeadline(timeline, finding, Colour::kOff)));
  if (const auto& place = finding.location) {
    absl::StrAppendFormat(&html, "<pre><small>%s in %s</small>\n%s</pre>", EscapeHtml(timeline.Place(*place)),
                          EscapeHtml(place->function()), EscapeHtml(place->source()));
  }
  for (const std::string& note : finding.notes)
    absl::StrAppendFormat(&html, "<p><b>note</b> %s</p>", EscapeHtml(note));
  if (!finding.help.empty()) absl::StrAppendFormat(&html, "<p><b>help</b> %s</p>", EscapeHtml(finding.help));
  return html + "</article>\n";
}

std::string FlameGraphs(const Timeline& timeline, const Rank& rank) {
  // Validation and compiling are mostly outside the steady steps.
  const auto steps_of = [&](pb::Phase phase) -> const StepAggregate& {
    return IsTraining(phase) ? TypicalSteps(rank) : rank.history.whole();
  };
  const auto time_ns = [&](pb::Phase phase) { return steps_of(phase).phase_ns[phase]; };
  const pb::Phase longest = std::ranges::max(kPhases, {}, time_ns);
  std::string html;
  for (const pb::Phase phase : kPhases) {
    const auto keep = [&](const SampleKey& key) {
      return key.source == SampleKey::kSample && key.phase == phase;
    };
    html += Folded(absl::StrFormat("%s: %s", PhaseName(phase), FormatDuration(Seconds(time_ns(phase)))),
                   FlameGraph(timeline, steps_of(phase), keep), phase == longest);
  }
  html += Folded("loader workers", FlameGraph(timeline, TypicalSteps(rank), [](const SampleKey& key) {
                   return key.source == SampleKey::kWorkerSample;
                 }));
  if (html.empty()) return "";
  return html +
         "<p class=keys><span><i class=user></i>your code</span><span><i class=library></i>libraries</span>"
         "<span><i class=torch></i>PyTorch and Python</span></p>";
}

std::string Charts(const RunData& run, const Rank& focus) {
  const std::string whose = run.timeline().ranks().size() > 1 ? " (rank " + run.RankLabel(focus) + ")" : "";
  std::string steps = StepChart(run, focus);
  size_t charted = 1;
  for (const Rank* rank : run.ranks()) {
    if (rank == &focus) continue;
    if (charted == kMaxChartedRanks) break;
    ++charted;
    steps += Folded("rank " + run.RankLabel(*rank), StepChart(run, *rank) + MemoryChart(*rank));
  }
  return Part("Steps" + whose, steps) + Part("Ranks by step", RankHeatMap(run)) +
         Part("Memory" + whose, MemoryChart(focus)) +
         Part("Flame graphs" + whose, FlameGraphs(run.timeline(), focus));
}

}  // namespace

std::string HtmlReport(const RunData& run) {
  const std::string verdict = EscapeHtml(VerdictText(run.ranks(), run.findings()));
  std::string html = absl::StrFormat(
      "%s<title>stallwatch: %s</title>\n<style>%s</style>\n<h1><small>stallwatch</small> %s</h1>", kHead,
      verdict, kPageStyle, verdict);
  for (const std::string& line : OverviewSection(run).lines)
    html += "<p class=overview>" + EscapeHtml(line) + "</p>\n";
  for (size_t index = 0; index < run.findings().size(); ++index) {
    html += FindingCard(run.timeline(), run.findings()[index], index);
  }
  if (run.focus() != nullptr) html += Charts(run, *run.focus());
  for (const Section& section : DetailSections(run)) html += ToHtml(section);
  return html + "</html>\n";
}

}  // namespace stallwatch
