#include "collector/render/work_json.h"

#include <cmath>
#include <ranges>

#include "collector/knowledge/tensor_types.h"
#include "collector/ledger/work_parts.h"
#include "collector/timeline/step_time.h"

namespace stallwatch {
namespace {

constexpr size_t kMaxWorkPartsInJson = 50;

Json InputsJson(const StepWork& work) {
  Json json = Json::array();
  if (work.batch == nullptr) return json;
  for (const pb::Work::Batch::Input& input : work.batch->inputs()) {
    const auto& sizes = input.tensor().sizes();
    json.push_back({{"name", input.keyword().empty() ? Json() : Json(input.keyword())},
                    {"type", TypeName(input.tensor().type())},
                    {"shape", std::vector<int64_t>(sizes.begin(), sizes.end())}});
  }
  return json;
}

// `json` has what names the part.
Json WithCosts(Json json, const StepWork& work, const WorkPart& part, const pb::Frame* line) {
  json["location"] = LocationJson(line);
  json["forward_s"] = work.has_times ? Json(Seconds(part.forward_ns)) : Json();
  json["backward_s"] = work.has_times ? Json(Seconds(part.backward_ns)) : Json();
  json["flops"] = std::round(part.flops);
  return json;
}

}  // namespace

Json WorkJson(const Rank& rank, const StepWork& work) {
  const std::optional<double> steps = StepsInEpoch(rank, TypicalSteps(rank));
  const double peak = work.peak_flops_per_s.value_or(0);
  return {{"flops", KnownOrNull(std::round(work.flops))},
          {"at_least", work.is_lower_bound},
          {"varies", work.varies || work.samples_vary},
          {"micro_batches", KnownOrNull(ClampToU64(work.micro_batches))},
          {"inputs", InputsJson(work)},
          {"samples", KnownOrNull(work.samples)},
          {"samples_per_s", KnownOrNull(Share(work.samples, work.step_s))},
          {"parameters", KnownOrNull(work.parameters)},
          {"trained_parameters", work.parameters > 0 ? Json(work.trained_parameters) : Json()},
          {"arithmetic", work.flops > 0 ? Json(ArithmeticName(work.arithmetic)) : Json()},
          {"flops_per_s", KnownOrNull(work.FlopsPerSecond())},
          {"peak_flops_per_s", KnownOrNull(peak)},
          {"least_epoch_s", KnownOrNull(Share(steps.value_or(0) * work.flops, peak))}};
}

void AddWorkJson(const RankView& view, Json& json) {
  const std::optional<StepWork> work = MeanStepWork(view.rank, TypicalSteps(view.rank));
  json["work"] = work ? WorkJson(view.rank, *work) : Json();
  for (const char* key : {"modules", "lines", "operators"}) json[key] = Json::array();
  json["libraries"] = Json::object();
  for (const auto& library : view.rank.libraries.libraries())
    json["libraries"][library.name()] = library.version();
  if (!work) return;
  for (const ModulePart& part : WorkByModule(view.stacks(), *work)) {
    const Json names = {{"name", part.name},
                        {"type", part.type},
                        {"depth", part.depth},
                        {"instances", part.instances},
                        {"parameters", work->parameters > 0 ? Json(part.parameters) : Json()}};
    json["modules"].push_back(WithCosts(names, *work, part, part.line));
  }
  const std::vector<LinePart> lines = WorkByLine(view.stacks(), *work);
  for (const LinePart& part : lines | std::views::take(kMaxWorkPartsInJson))
    json["lines"].push_back(WithCosts(Json::object(), *work, part, part.line));
  const std::vector<OperatorPart> operators = WorkByOperator(view.stacks(), *work);
  for (const OperatorPart& part : operators | std::views::take(kMaxWorkPartsInJson)) {
    const Json names = {{"name", part.name},
                        {"arguments", part.arguments},
                        {"calls", part.count},
                        {"bytes", std::round(part.bytes)}};
    json["operators"].push_back(WithCosts(names, *work, part, part.line));
  }
}

}  // namespace stallwatch
