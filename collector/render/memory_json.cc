#include "collector/render/memory_json.h"

#include <ranges>

#include "collector/render/memory_text.h"

namespace stallwatch {
namespace {

constexpr size_t kMaxHoldersInJson = 50;

void AddHoldersJson(const MemoryUse& use, Json& json) {
  const pb::Memory& table = use.table != nullptr ? use.table->record : pb::Memory::default_instance();
  json["step"] = use.table != nullptr ? Json(use.table->step) : Json();
  json["tensor_bytes"] = use.table != nullptr ? Json(use.TensorBytes()) : Json();
  Json& kinds = json["kinds"] = Json::object();
  for (size_t index = 0; index < kHolderKindCount; ++index)
    kinds[std::string(HolderKindKey(static_cast<HolderKind>(index)))] = use.kinds.bytes[index];
  Json& holders = json["holders"] = Json::array();
  for (const HolderRow& row : use.rows | std::views::take(kMaxHoldersInJson)) {
    holders.push_back({{"kind", HolderKindKey(row.kind)},
                       {"location", LocationJson(row.line)},
                       {"bytes", row.bytes},
                       {"blocks", KnownOrNull(row.blocks)}});
  }
  Json& modules = json["modules"] = Json::array();
  for (const ModuleBytes& module : ActivationsByModule(use))
    modules.push_back({{"name", module.name}, {"bytes", module.bytes}});
  json["left_out"] = {{"unlisted_blocks", table.unlisted_blocks()},
                      {"merged_holders", table.merged_holders()},
                      {"refused_blocks", table.refused_blocks()}};
}

Json FailureJson(const RankView& view, MemoryDevice device) {
  const std::optional<MemoryUse> use = MemoryAtFailure(view, device);
  if (!use) return nullptr;
  const pb::Memory::Failure& failure = use->table->record.failure();
  Json json = {{"requested_bytes", failure.bytes()},
               {"location", LocationJson(view.stacks().LineToBlame(failure.stack()))},
               {"count", view.rank.holders.Find(device)->failures}};
  AddHoldersJson(*use, json);
  return json;
}

Json PeakJson(const RankView& view, const MemoryUse& use) {
  Json json = {{"device", DeviceName(use.device)},
               {"peak_bytes", use.UsedBytes()},
               {"limit_bytes", KnownOrNull(use.limit_bytes.value_or(0))}};
  AddHoldersJson(use, json);
  json["failure"] = FailureJson(view, use.device);
  return json;
}

}  // namespace

Json MemoryJson(const RankView& view) {
  const std::vector<MemoryUse> peaks = MemoryPeaks(view);
  if (peaks.empty()) return nullptr;
  Json json = PeakJson(view, peaks.front());
  json["host_peak_bytes"] = KnownOrNull(view.rank.holders.host_peak().used_bytes());
  Json& others = json["other_devices"] = Json::array();
  for (const MemoryUse& use : peaks | std::views::drop(1)) others.push_back(PeakJson(view, use));
  return json;
}

}  // namespace stallwatch
