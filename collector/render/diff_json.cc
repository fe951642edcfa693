#include <ranges>

#include "collector/render/diff.h"
#include "collector/render/memory_changes.h"
#include "collector/render/work_json.h"

namespace stallwatch {
namespace {

constexpr int kDiffSchema = 1;
constexpr size_t kMaxChangedPartsInJson = 50;

Json ChangeJson(const Change& change) {
  return {{"a_s", change.a.mean_s},
          {"b_s", change.b.mean_s},
          {"noise_s", std::isinf(change.noise_s) ? Json() : Json(change.noise_s)},
          {"beyond_noise", change.is_real()}};
}

Json ThroughputJson(const Throughput& throughput) {
  constexpr const char* kUnitNames[] = {"steps", "samples", "operations"};
  return {{"unit", kUnitNames[throughput.unit]},
          {"gain", throughput.Gain()},
          {"work_factor", throughput.work_factor},
          {"beyond_noise", throughput.time.is_real()}};
}

Json PartsJson(const std::vector<ChangedPart>& parts) {
  Json json = Json::array();
  for (const ChangedPart& part : parts | std::views::take(kMaxChangedPartsInJson))
    json.push_back({{"name", part.name}, {"source", part.source}, {"a_s", part.a_s}, {"b_s", part.b_s}});
  return json;
}

Json FactsJson(const std::vector<ChangedFact>& facts) {
  const auto value = [](const std::string& text) { return text.empty() ? Json() : Json(text); };
  Json json = Json::object();
  for (const ChangedFact& fact : facts) json[fact.name] = {{"a", value(fact.a)}, {"b", value(fact.b)}};
  return json;
}

Json BriefFindingsJson(const std::vector<const Finding*>& findings) {
  Json json = Json::array();
  for (const Finding* finding : findings)
    json.push_back(
        {{"id", finding->id}, {"severity", SeverityName(finding->severity)}, {"message", finding->message}});
  return json;
}

Json WorkOfRunJson(const RunData& run) {
  const std::optional<StepWork> work = WorkOfFocus(run);
  return work ? WorkJson(*run.focus(), *work) : Json();
}

}  // namespace

std::string DiffJson(const RunData& before, const RunData& after, const RunChanges& changes) {
  Json phases = Json::object();
  for (const pb::Phase phase : kPhases) {
    if (IsTraining(phase)) phases[std::string(PhaseName(phase))] = ChangeJson(Change(before, after, phase));
  }
  return Dump({{"schema", kDiffSchema},
               {"verdict", DiffVerdict(changes)},
               {"throughput", ThroughputJson(changes.throughput)},
               {"step", ChangeJson(changes.steps.training)},
               {"validation", ChangeJson(changes.steps.validation)},
               {"total", ChangeJson(changes.steps.total)},
               {"phases", phases},
               {"work", {{"a", WorkOfRunJson(before)}, {"b", WorkOfRunJson(after)}}},
               {"findings",
                {{"only_in_a", BriefFindingsJson(changes.only_in_a)},
                 {"only_in_b", BriefFindingsJson(changes.only_in_b)}}},
               {"modules", PartsJson(changes.modules)},
               {"lines", PartsJson(changes.lines)},
               {"validation_lines", PartsJson(changes.validation_lines)},
               {"operators", PartsJson(changes.operators)},
               {"kernels", PartsJson(changes.kernels)},
               {"memory", MemoryChangesJson(before, after)},
               {"environment", FactsJson(changes.environment)},
               {"libraries", FactsJson(changes.libraries)},
               {"read_problems", {{"a", before.read_problems()}, {"b", after.read_problems()}}}},
              2);
}

}  // namespace stallwatch
