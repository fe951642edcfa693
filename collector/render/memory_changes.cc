#include "collector/render/memory_changes.h"

#include <absl/container/btree_map.h>

#include <algorithm>
#include <ranges>

#include "collector/base/text.h"
#include "collector/render/memory_text.h"

namespace stallwatch {
namespace {

constexpr size_t kMaxChangedHolders = 8;
constexpr size_t kLongestChangedSource = 70;
constexpr double kMinChangeOfHolder = 0.02;

struct ChangedHolder {
  uint64_t change() const { return std::max(a_bytes, b_bytes) - std::min(a_bytes, b_bytes); }

  HolderKind kind;
  std::string place;
  std::string source;
  uint64_t a_bytes = 0;
  uint64_t b_bytes = 0;
};

struct MemoryChanges {
  MemoryUse a;
  MemoryUse b;
  std::vector<ChangedHolder> holders;  // The largest change comes first.
};

// An edit moves lines, so a holder is known by its function and its text.
std::vector<ChangedHolder> ChangedHolders(const RunData& before, const MemoryUse& a, const RunData& after,
                                          const MemoryUse& b) {
  absl::btree_map<std::tuple<HolderKind, std::string, std::string>, ChangedHolder> by_identity;
  const auto find = [&](const RunData& run, const HolderRow& row) -> ChangedHolder& {
    const pb::Frame& line = row.line != nullptr ? *row.line : pb::Frame::default_instance();
    const std::string place = row.line != nullptr ? run.timeline().Place(line) : "";
    return by_identity
        .try_emplace({row.kind, line.function(), line.source().empty() ? place : line.source()},
                     ChangedHolder{row.kind, place, line.source()})
        .first->second;
  };
  for (const HolderRow& row : b.rows) find(after, row).b_bytes += row.bytes;
  for (const HolderRow& row : a.rows) find(before, row).a_bytes += row.bytes;
  std::vector<ChangedHolder> changed;
  for (const auto& [identity, holder] : by_identity) {
    if (Share(holder.change(), std::max(a.kinds.Total(), b.kinds.Total())) >= kMinChangeOfHolder)
      changed.push_back(holder);
  }
  std::ranges::stable_sort(changed, std::greater(), &ChangedHolder::change);
  return changed;
}

std::optional<MemoryChanges> CompareMemory(const RunData& before, const RunData& after) {
  const std::vector<MemoryUse> a = MemoryPeaks({before.timeline(), *before.focus()});
  const std::vector<MemoryUse> b = MemoryPeaks({after.timeline(), *after.focus()});
  if (a.empty() || b.empty()) return std::nullopt;
  // The host comes last, and is compared unless both runs have a GPU.
  const bool has_gpus = a.front().device && b.front().device;
  MemoryChanges changes{has_gpus ? a.front() : a.back(), has_gpus ? b.front() : b.back()};
  if (changes.a.device.has_value() != changes.b.device.has_value()) return std::nullopt;
  if (changes.a.table != nullptr && changes.b.table != nullptr)
    changes.holders = ChangedHolders(before, changes.a, after, changes.b);
  return changes;
}

}  // namespace

Section MemoryChangesSection(const RunData& before, const RunData& after) {
  const std::optional<MemoryChanges> changes = CompareMemory(before, after);
  if (!changes) return {};
  const ChangedHolder all{.a_bytes = changes->a.UsedBytes(), .b_bytes = changes->b.UsedBytes()};
  if (changes->holders.empty() && Share(all.change(), all.a_bytes) < kMinChangeOfHolder) return {};
  Section section{"Memory at the peak",
                  {},
                  {{{"A"}, {"B"}, {"change"}, {"", Table::kWords}, {"", Table::kCode}, {"", Table::kCode}}}};
  const auto add = [&](std::string_view name, const ChangedHolder& row) {
    section.table.rows.push_back({FormatBytes(row.a_bytes), FormatBytes(row.b_bytes),
                                  (row.b_bytes < row.a_bytes ? "-" : "+") + FormatBytes(row.change()),
                                  std::string(name), row.place, Shorten(row.source, kLongestChangedSource)});
  };
  add(changes->a.device ? "all tensors on the GPU" : "all on the host", all);
  for (const ChangedHolder& holder : changes->holders | std::views::take(kMaxChangedHolders))
    add(HolderKindName(holder.kind), holder);
  return section;
}

Json MemoryChangesJson(const RunData& before, const RunData& after) {
  const std::optional<MemoryChanges> changes = CompareMemory(before, after);
  if (!changes) return nullptr;
  Json holders = Json::array();
  for (const ChangedHolder& holder : changes->holders) {
    holders.push_back({{"kind", HolderKindKey(holder.kind)},
                       {"name", holder.place},
                       {"source", holder.source},
                       {"a_bytes", holder.a_bytes},
                       {"b_bytes", holder.b_bytes}});
  }
  return {{"device", DeviceName(changes->b.device)},
          {"a_bytes", changes->a.UsedBytes()},
          {"b_bytes", changes->b.UsedBytes()},
          {"holders", holders}};
}

}  // namespace stallwatch
