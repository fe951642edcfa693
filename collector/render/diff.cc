#include "collector/render/diff.h"

#include <absl/strings/str_format.h>

#include <algorithm>
#include <cmath>
#include <ranges>

#include "collector/base/text.h"
#include "collector/render/memory_changes.h"
#include "collector/render/scaling.h"
#include "collector/render/sections.h"

namespace stallwatch {
namespace {

constexpr size_t kMaxChangedRows = 8;
constexpr size_t kLongestComparedName = 90;

std::string Signed(double seconds) {
  if (seconds < 0) return "-" + FormatFineDuration(-seconds);
  return (seconds > 0 ? "+" : "") + FormatFineDuration(seconds);
}

std::string DescribeChange(const Change& step, const char* remark = "") {
  const double factor = Share(std::max(step.a.mean_s, step.b.mean_s), std::min(step.a.mean_s, step.b.mean_s));
  std::string verdict =
      absl::StrFormat("B's steps are %.2fx %s than A's", factor, step.seconds() > 0 ? "slower" : "faster");
  if (std::isinf(step.noise_s)) {
    verdict = "too few steps to tell";
  } else if (factor < 1 + 2 * kNoiseBetweenRuns && !step.is_real()) {
    verdict = "no change in step time beyond the noise";
  } else if (!step.is_real()) {
    verdict += ", but that is within the noise";
  }
  return absl::StrFormat("%s (%s to %s%s)", verdict, FormatFineDuration(step.a.mean_s),
                         FormatFineDuration(step.b.mean_s), remark);
}

std::string DescribeSteps(const StepChanges& changes) {
  return DescribeChange(changes.total, changes.validation.is_in_either_run() ? ", with validation" : "");
}

Section VerdictSection(const RunChanges& changes) {
  Section section{"Verdict: " + DiffVerdict(changes)};
  if (changes.throughput.HasOtherWork()) section.lines.push_back(DescribeSteps(changes.steps));
  // A long validation would hide a change in the training itself, so that gets a line too.
  if (changes.steps.validation.is_in_either_run())
    section.lines.push_back("without validation: " + DescribeChange(changes.steps.training));
  return section;
}

Section PhaseChangesSection(const RunData& before, const RunData& after, const StepChanges& changes) {
  Section section{
      "Phases", {}, {{{"", Table::kWords}, {"A"}, {"B"}, {"change"}, {"noise"}, {"", Table::kWords}}}};
  const auto add = [&](std::string_view name, const Change& change) {
    std::string direction;
    if (change.is_real()) direction = change.seconds() > 0 ? "slower" : "faster";
    section.table.rows.push_back({std::string(name), FormatFineDuration(change.a.mean_s),
                                  FormatFineDuration(change.b.mean_s), Signed(change.seconds()),
                                  std::isinf(change.noise_s) ? "unknown" : FormatFineDuration(change.noise_s),
                                  direction});
  };
  for (const pb::Phase phase : kPhases) {
    if (!IsTraining(phase)) continue;
    const Change change(before, after, phase);
    if (phase != pb::PHASE_ROLLOUT || change.is_in_either_run()) add(PhaseName(phase), change);
  }
  add("step", changes.training);
  if (changes.validation.is_in_either_run()) {
    add("validation", changes.validation);
    add("total", changes.total);
  }
  return section;
}

Section PartsSection(const char* title, const std::vector<ChangedPart>& parts) {
  Section section{title, {}, {{{"A"}, {"B"}, {"change"}, {"", Table::kCode}, {"", Table::kCode}}}};
  for (const ChangedPart& part : parts | std::views::take(kMaxChangedRows)) {
    section.table.rows.push_back({FormatFineDuration(part.a_s), FormatFineDuration(part.b_s),
                                  Signed(part.b_s - part.a_s), Shorten(part.name, kLongestComparedName),
                                  Shorten(part.source, kLongestComparedName)});
  }
  return section;
}

Section FactsSection(const char* title, const std::vector<ChangedFact>& facts) {
  Section section{title, {}, {{{"", Table::kWords}, {"A", Table::kWords}, {"B", Table::kWords}}}};
  for (const auto& [name, a, b] : facts)
    section.table.rows.push_back({name, a.empty() ? "-" : a, b.empty() ? "-" : b});
  return section;
}

Section FindingsSection(const RunChanges& changes) {
  Section section{"Findings"};
  for (const auto& [run, findings] :
       {std::pair("B", &changes.only_in_b), std::pair("A", &changes.only_in_a)}) {
    for (const Finding* finding : *findings) {
      section.lines.push_back(absl::StrFormat("only in %s: %s[%s]: %s", run, SeverityName(finding->severity),
                                              finding->id, finding->message));
    }
  }
  return section;
}

}  // namespace

std::string DiffVerdict(const RunChanges& changes) {
  const Throughput& throughput = changes.throughput;
  if (!throughput.HasOtherWork()) return DescribeSteps(changes.steps);
  const char* const unit = throughput.unit == Throughput::kSamples ? "samples" : "operations";
  std::string verdict = absl::StrFormat("B does %.2fx the %s a second of A, with %.3gx as many in a step",
                                        throughput.Gain(), unit, throughput.work_factor);
  if (std::isinf(throughput.time.noise_s)) return verdict + ", but there are too few steps to tell";
  return throughput.time.is_real() ? verdict : verdict + "; that rate is the same within the noise";
}

std::vector<Section> DiffSections(const RunData& before, const RunData& after, const RunChanges& changes) {
  Section verdict = VerdictSection(changes);
  for (const auto& [name, run] : {std::pair("A: ", &before), std::pair("B: ", &after)}) {
    verdict.lines.push_back(name + OverviewSection(*run).lines.front());
    for (const std::string& problem : run->read_problems()) verdict.lines.push_back(name + problem);
  }
  std::vector<Section> sections = {
      verdict,
      ScalingSection(before, after),
      FactsSection("Work of a step", changes.work),
      PhaseChangesSection(before, after, changes.steps),
      FindingsSection(changes),
      PartsSection("Modules, for each step", changes.modules),
      PartsSection("Lines, for each step", changes.lines),
      PartsSection("Lines of validation, for each step", changes.validation_lines),
      PartsSection("Operators", changes.operators),
      PartsSection("Kernels", changes.kernels),
      MemoryChangesSection(before, after),
      FactsSection("Environment", changes.environment),
      FactsSection("Libraries", changes.libraries)};
  std::erase_if(sections, [](const Section& section) { return section.empty(); });
  return sections;
}

}  // namespace stallwatch
