#include "collector/render/diff.h"

#include <absl/strings/str_format.h>

#include <algorithm>
#include <cmath>
#include <ranges>

#include "collector/base/text.h"
#include "collector/ledger/hot_spots.h"
#include "collector/render/environment.h"
#include "collector/render/scaling.h"
#include "collector/render/sections.h"
#include "collector/render/step_changes.h"

namespace stallwatch {
namespace {

constexpr size_t kMaxChangedRows = 8;
constexpr size_t kLongestComparedName = 90;

// Returns the smallest change of a line or an operator that is shown, where `part` is the time that it is in.
double MinSampledChange(const Change& part, const Change& step) {
  return std::max(std::isinf(part.noise_s) ? 0 : part.noise_s,
                  kMinSampledChange * std::max(step.a.mean_s, step.b.mean_s));
}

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

Section VerdictSection(const StepChanges& changes) {
  if (!changes.validation.is_in_either_run()) return {"Verdict: " + DescribeChange(changes.training)};
  // A long validation would hide a change in the training itself, so that gets a line too.
  return {"Verdict: " + DescribeChange(changes.total, ", with validation"),
          {"without validation: " + DescribeChange(changes.training)}};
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

Section ChangedRowsSection(const char* title, const std::vector<HotSpot>& before,
                           const std::vector<HotSpot>& after, double min_change_s) {
  struct Pair {
    const HotSpot* spot;
    double a_s;
    double b_s;
  };
  absl::btree_map<std::string, Pair> by_identity;
  for (const HotSpot& spot : after)
    by_identity.try_emplace(spot.identity, Pair{&spot}).first->second.b_s += spot.seconds;
  for (const HotSpot& spot : before)
    by_identity.try_emplace(spot.identity, Pair{&spot}).first->second.a_s += spot.seconds;
  std::vector<Pair> changed;
  for (const auto& [identity, pair] : by_identity) {
    if (std::abs(pair.b_s - pair.a_s) >= min_change_s) changed.push_back(pair);
  }
  std::ranges::stable_sort(changed, std::greater(),
                           [](const Pair& pair) { return std::abs(pair.b_s - pair.a_s); });
  Section section{title, {}, {{{"A"}, {"B"}, {"change"}, {"", Table::kCode}, {"", Table::kCode}}}};
  for (const auto& [spot, a_s, b_s] : changed | std::views::take(kMaxChangedRows)) {
    section.table.rows.push_back({FormatFineDuration(a_s), FormatFineDuration(b_s), Signed(b_s - a_s),
                                  Shorten(spot->name, kLongestComparedName),
                                  Shorten(spot->source, kLongestComparedName)});
  }
  return section;
}

bool HasTimes(const std::vector<HotSpot>& spots) { return !spots.empty() && spots.front().seconds > 0; }

// A run without times was not measured, so nothing is compared with it.
Section HotSpotChangesSection(const char* title, const std::vector<HotSpot>& before,
                              const std::vector<HotSpot>& after, double min_change_s) {
  if (!HasTimes(before) || !HasTimes(after)) return {};
  return ChangedRowsSection(title, before, after, min_change_s);
}

Section ValidationLinesSection(const RunData& before, const RunData& after, const StepChanges& changes) {
  const Change& validation = changes.validation;
  const double min_change_s = MinSampledChange(validation, changes.total);
  const std::vector<HotSpot> a = HotValidationLines(before.timeline(), *before.focus());
  const std::vector<HotSpot> b = HotValidationLines(after.timeline(), *after.focus());
  // A run with little or no validation rightly has no lines of it. With more, its lines were not seen.
  if (!HasTimes(a) && validation.a.mean_s >= min_change_s) return {};
  if (!HasTimes(b) && validation.b.mean_s >= min_change_s) return {};
  return ChangedRowsSection("Lines of validation, for each step", a, b, min_change_s);
}

Section FindingsSection(const RunData& before, const RunData& after) {
  Section section{"Findings"};
  const auto add_missing = [&](const char* label, const RunData& run, const RunData& other) {
    for (const Finding& finding : run.findings()) {
      const auto is_same = [&](const Finding& each) {
        return each.id == finding.id && each.severity == finding.severity;
      };
      if (std::ranges::any_of(other.findings(), is_same)) continue;
      section.lines.push_back(absl::StrFormat("%s: %s[%s]: %s", label, SeverityName(finding.severity),
                                              finding.id, finding.message));
    }
  };
  add_missing("only in B", after, before);
  add_missing("only in A", before, after);
  return section;
}

Section EnvironmentSection(const RunData& before, const RunData& after) {
  absl::btree_map<std::string, std::pair<std::string, std::string>> facts;
  for (const auto& [name, value] : Environment(before)) facts[name] = {value, "-"};
  for (const auto& [name, value] : Environment(after))
    facts.try_emplace(name, "-", "").first->second.second = value;
  Section section{"Environment", {}, {{{"", Table::kWords}, {"A", Table::kWords}, {"B", Table::kWords}}}};
  for (const auto& [name, values] : facts) {
    if (values.first != values.second && name != "started")
      section.table.rows.push_back({name, values.first, values.second});
  }
  return section;
}

}  // namespace

std::vector<Section> DiffSections(const RunData& before, const RunData& after) {
  const StepChanges changes = CompareSteps(before, after);
  const Change& step = changes.training;
  const Rank& a = *before.focus();
  const Rank& b = *after.focus();
  const double min_change_s = MinSampledChange(step, step);
  Section verdict = VerdictSection(changes);
  for (const auto& [name, run] : {std::pair("A: ", &before), std::pair("B: ", &after)}) {
    verdict.lines.push_back(name + OverviewSection(*run).lines.front());
    for (const std::string& problem : run->read_problems()) verdict.lines.push_back(name + problem);
  }
  std::vector<Section> sections = {
      verdict,
      ScalingSection(before, after),
      PhaseChangesSection(before, after, changes),
      FindingsSection(before, after),
      HotSpotChangesSection("Lines, for each step", HotLines(before.timeline(), a),
                            HotLines(after.timeline(), b), min_change_s),
      ValidationLinesSection(before, after, changes)};
  // Operators are compared only between traces of one kind: a profiler's has them all, and ours only autograd
  // nodes.
  if (before.timeline().source().sees_every_operator() == after.timeline().source().sees_every_operator()) {
    sections.push_back(
        HotSpotChangesSection("Operators", HotOperators(before.timeline(), a, before.OperatorsOf(a)),
                              HotOperators(after.timeline(), b, after.OperatorsOf(b)), min_change_s));
  }
  // Kernel times are exact, and the host's noise is not in them.
  sections.push_back(HotSpotChangesSection("Kernels", HotKernels(before.timeline(), a),
                                           HotKernels(after.timeline(), b),
                                           kNoiseBetweenRuns * step.a.mean_s));
  sections.push_back(EnvironmentSection(before, after));
  std::erase_if(sections, [](const Section& section) { return section.empty(); });
  return sections;
}

}  // namespace stallwatch
