#include "collector/render/run_changes.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <cmath>

#include "collector/base/text.h"
#include "collector/ledger/hot_spots.h"
#include "collector/ledger/work_parts.h"
#include "collector/render/environment.h"
#include "collector/render/work_text.h"

namespace stallwatch {
namespace {

using Facts = std::vector<std::pair<std::string, std::string>>;

// Returns the smallest change of a line or an operator that is shown, where `part` is the time that it is in.
double MinSampledChange(const Change& part, const Change& step) {
  return std::max(std::isinf(part.noise_s) ? 0 : part.noise_s,
                  kMinSampledChange * std::max(step.a.mean_s, step.b.mean_s));
}

std::vector<ChangedPart> ChangedParts(const std::vector<HotSpot>& before, const std::vector<HotSpot>& after,
                                      double min_change_s) {
  absl::btree_map<std::string, ChangedPart> by_identity;
  for (const HotSpot& spot : after)
    by_identity.try_emplace(spot.identity, ChangedPart{spot.name, spot.source}).first->second.b_s +=
        spot.seconds;
  for (const HotSpot& spot : before)
    by_identity.try_emplace(spot.identity, ChangedPart{spot.name, spot.source}).first->second.a_s +=
        spot.seconds;
  const auto size = [](const ChangedPart& part) { return std::abs(part.b_s - part.a_s); };
  std::vector<ChangedPart> changed;
  for (const auto& [identity, part] : by_identity) {
    if (size(part) >= min_change_s) changed.push_back(part);
  }
  std::ranges::stable_sort(changed, std::greater(), size);
  return changed;
}

bool HasTimes(const std::vector<HotSpot>& spots) { return !spots.empty() && spots.front().seconds > 0; }

// A run without times was not measured, so nothing is compared with it.
std::vector<ChangedPart> ChangedSpots(const std::vector<HotSpot>& before, const std::vector<HotSpot>& after,
                                      double min_change_s) {
  if (!HasTimes(before) || !HasTimes(after)) return {};
  return ChangedParts(before, after, min_change_s);
}

std::vector<ChangedPart> ChangedValidationLines(const RunData& before, const RunData& after,
                                                const StepChanges& changes) {
  const Change& validation = changes.validation;
  const double min_change_s = MinSampledChange(validation, changes.total);
  const std::vector<HotSpot> a = HotValidationLines(before.timeline(), *before.focus());
  const std::vector<HotSpot> b = HotValidationLines(after.timeline(), *after.focus());
  // A run with little or no validation rightly has no lines of it. With more, its lines were not seen.
  if (!HasTimes(a) && validation.a.mean_s >= min_change_s) return {};
  if (!HasTimes(b) && validation.b.mean_s >= min_change_s) return {};
  return ChangedParts(a, b, min_change_s);
}

std::vector<ModulePart> ModulesOf(const RunData& run) {
  const std::optional<StepWork> work = WorkOfFocus(run);
  return work ? WorkByModule(run.timeline().stacks(), *work) : std::vector<ModulePart>();
}

// Compiled code hides the parts of a module, which must not look as if they had become free. So a module's
// parts are left out where the other run shows it without any.
std::vector<HotSpot> ModuleSpots(const RunData& run, const RunData& other) {
  const std::vector<ModulePart> of_other = ModulesOf(other);
  absl::flat_hash_set<std::string> without_parts;
  for (size_t index = 0; index < of_other.size(); ++index) {
    if (index + 1 == of_other.size() || of_other[index + 1].depth <= of_other[index].depth)
      without_parts.insert(of_other[index].name);
  }
  std::vector<HotSpot> spots;
  uint32_t max_depth = UINT32_MAX;
  for (const ModulePart& module : ModulesOf(run)) {
    if (module.depth > max_depth) continue;
    max_depth = without_parts.contains(module.name) ? module.depth : UINT32_MAX;
    spots.push_back({.name = module.Label(),
                     .source = module.line != nullptr ? run.timeline().Place(*module.line) : "",
                     .identity = module.Label(),
                     .seconds = Seconds(module.ns())});
  }
  return spots;
}

std::vector<const Finding*> FindingsOnlyIn(const RunData& run, const RunData& other) {
  std::vector<const Finding*> found;
  for (const Finding& finding : run.findings()) {
    const auto is_same = [&](const Finding& each) {
      return each.id == finding.id && each.severity == finding.severity;
    };
    if (std::ranges::none_of(other.findings(), is_same)) found.push_back(&finding);
  }
  return found;
}

std::vector<ChangedFact> ChangedFacts(const Facts& before, const Facts& after) {
  absl::btree_map<std::string, ChangedFact> facts;
  for (const auto& [name, value] : before) facts[name].a = value;
  for (const auto& [name, value] : after) facts[name].b = value;
  std::vector<ChangedFact> changed;
  for (const auto& [name, fact] : facts) {
    if (fact.a != fact.b) changed.push_back({name, fact.a, fact.b});
  }
  return changed;
}

Facts FactsOfWork(const StepWork& work) {
  Facts facts = {{"inputs", DescribeInputs(work)}};
  if (work.samples > 0) facts.emplace_back("samples", FormatFigure(work.samples));
  if (work.parameters > 0) {
    facts.emplace_back("parameters", FormatLargeCount(work.parameters));
    facts.emplace_back("trained parameters", FormatLargeCount(work.trained_parameters));
  }
  if (work.flops > 0) {
    facts.emplace_back("operations", DescribeOperations(work));
    facts.emplace_back("arithmetic", ArithmeticName(work.arithmetic));
  }
  return facts;
}

// The libraries have a list of their own.
Facts FactsOfEnvironment(const RunData& run) {
  Facts facts = Environment(run);
  std::erase_if(facts, [](const auto& fact) { return fact.first == "started" || fact.first == "libraries"; });
  return facts;
}

Facts FactsOfLibraries(const RunData& run) {
  Facts facts;
  for (const auto& library : run.focus()->libraries.libraries())
    facts.emplace_back(library.name(), library.version());
  return facts;
}

}  // namespace

RunChanges::RunChanges(const RunData& before, const RunData& after)
    : steps(CompareSteps(before, after)),
      throughput(CompareThroughput(before, after, steps)),
      only_in_a(FindingsOnlyIn(before, after)),
      only_in_b(FindingsOnlyIn(after, before)),
      validation_lines(ChangedValidationLines(before, after, steps)),
      environment(ChangedFacts(FactsOfEnvironment(before), FactsOfEnvironment(after))) {
  const Rank& a = *before.focus();
  const Rank& b = *after.focus();
  const std::optional<StepWork> work_of_a = WorkOfFocus(before);
  const std::optional<StepWork> work_of_b = WorkOfFocus(after);
  if (work_of_a && work_of_b) work = ChangedFacts(FactsOfWork(*work_of_a), FactsOfWork(*work_of_b));
  if (a.libraries.libraries_size() > 0 && b.libraries.libraries_size() > 0)
    libraries = ChangedFacts(FactsOfLibraries(before), FactsOfLibraries(after));

  const double min_change_s = MinSampledChange(steps.training, steps.training);
  lines = ChangedSpots(HotLines(before.timeline(), a), HotLines(after.timeline(), b), min_change_s);
  // Modules and operators are compared only between traces of one kind. A profiler's names modules by their
  // classes, and has the operators of every step.
  if (before.timeline().source().sees_every_operator() == after.timeline().source().sees_every_operator()) {
    modules = ChangedSpots(ModuleSpots(before, after), ModuleSpots(after, before), min_change_s);
    operators = ChangedSpots(HotOperators(before.timeline(), a, before.OperatorsOf(a)),
                             HotOperators(after.timeline(), b, after.OperatorsOf(b)), min_change_s);
  }
  // Kernel times are exact, and the host's noise is not in them.
  kernels = ChangedSpots(HotKernels(before.timeline(), a), HotKernels(after.timeline(), b),
                         kNoiseBetweenRuns * steps.training.a.mean_s);
}

}  // namespace stallwatch
