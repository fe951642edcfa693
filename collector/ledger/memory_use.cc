#include "collector/ledger/memory_use.h"

#include <absl/container/btree_map.h>
#include <absl/container/flat_hash_map.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>

#include "collector/base/text.h"

namespace stallwatch {
namespace {

constexpr double kMinShareOfNotableKind = 0.02;
constexpr size_t kMaxNotableKinds = 5;
constexpr double kMinShareOfNotableModule = 0.05;

MemoryUse TensorsOf(const RankView& view, MemoryDevice device, const MemoryTable* table) {
  MemoryUse use{.device = device, .table = table};
  if (table == nullptr) return use;
  use.parts = SplitByKind(view.stacks(), table->record);
  absl::flat_hash_map<std::pair<HolderKind, const pb::Frame*>, size_t> indexes;
  for (const HolderPart& part : use.parts) {
    // Activations are told apart by the model's lines, even in a library. For the rest, the user's line says
    // most.
    const Blame blame = part.kind == HolderKind::kActivations ? Blame::kInnermost : Blame::kUserFirst;
    const pb::Frame* const line = view.stacks().LineToBlame(part.holder->stack(), blame);
    const auto [known, is_new] = indexes.try_emplace({part.kind, line}, use.rows.size());
    if (is_new) use.rows.push_back({part.kind, line});
    use.rows[known->second].bytes += part.bytes;
    use.rows[known->second].blocks += part.blocks;
    use.kinds[part.kind] += part.bytes;
  }
  use.kinds[HolderKind::kUnlisted] = table->record.unlisted_bytes();
  if (table->record.unlisted_bytes() > 0)
    use.rows.push_back(
        {HolderKind::kUnlisted, nullptr, table->record.unlisted_bytes(), table->record.unlisted_blocks()});
  return use;
}

void AddBesideTensors(MemoryUse& use, HolderKind kind, uint64_t bytes) {
  use.kinds[kind] = bytes;
  if (bytes > 0) use.rows.push_back({kind, nullptr, bytes});
}

MemoryUse Sorted(MemoryUse use) {
  std::ranges::stable_sort(use.rows, std::greater(), &HolderRow::bytes);
  return use;
}

MemoryUse UseOfGpu(const RankView& view, uint32_t device, const MemoryTable& table) {
  const GpuHistory& gpu = view.rank.gpu;
  MemoryUse use = TensorsOf(view, device, &table);
  const uint64_t reserved_bytes = table.record.reserved_bytes();
  AddBesideTensors(use, HolderKind::kReserve, SaturatingSub(reserved_bytes, table.bytes));
  if (const auto found = gpu.devices.find(device);
      found != gpu.devices.end() && found->second.memory_mib() > 0)
    use.limit_bytes = found->second.memory_mib() * kMebibyte;
  std::optional<uint64_t> beside = view.rank.holders.BytesBesideAllocator(device);
  if (const pb::Memory::Failure& failure = table.record.failure(); failure.has_free_bytes()) {
    use.limit_bytes = failure.total_bytes();
    beside = SaturatingSub(failure.total_bytes(), failure.free_bytes() + reserved_bytes);
  }
  // NVML is read only for the GPU that the rank trains on.
  const bool has_state = device == gpu.device.value_or(0) && !gpu.states.empty();
  const uint64_t of_others =
      std::min(has_state ? gpu.states.back().other_mib() * kMebibyte : 0, beside.value_or(UINT64_MAX));
  AddBesideTensors(use, HolderKind::kOtherProcesses, of_others);
  AddBesideTensors(use, HolderKind::kOutside, SaturatingSub(beside.value_or(0), of_others));
  return Sorted(std::move(use));
}

// `tensor_bytes` is the part of the pulse's memory that is taken to be tensors.
std::optional<MemoryUse> UseOfHost(const RankView& view, const MemoryTable* table, const HostMemory& host,
                                   uint64_t tensor_bytes) {
  if (table == nullptr && host.own_bytes == 0) return std::nullopt;
  MemoryUse use = TensorsOf(view, std::nullopt, table);
  AddBesideTensors(use, HolderKind::kOutside, SaturatingSub(host.own_bytes, tensor_bytes));
  AddBesideTensors(use, HolderKind::kWorkers, host.workers_bytes);
  if (host.own_bytes > 0) use.limit_bytes = host.limit_bytes();
  return Sorted(std::move(use));
}

std::optional<MemoryUse> LateUse(const RankView& view, MemoryDevice device, const MemoryTable* table) {
  const HostMemory& host = view.rank.holders.host_latest();
  if (!device) return UseOfHost(view, table, host, host.tensor_bytes);
  return table != nullptr ? std::optional(UseOfGpu(view, *device, *table)) : std::nullopt;
}

struct ModuleNode {
  uint64_t bytes = 0;
  std::vector<std::string> parts;
};
using ModuleNodes = absl::btree_map<std::string, ModuleNode>;

// Numbered siblings share a path, so the innermost are told apart by their class.
void AddToModules(ModuleNodes& nodes, const HolderPart& part, bool has_parts) {
  const std::string& path = part.holder->module();
  std::string outer;
  for (size_t end = path.find('.', 1);; end = path.find('.', end + 1)) {
    const bool is_last = end == std::string::npos;
    std::string name = path.substr(0, end);
    if (is_last && !has_parts && name.ends_with('*'))
      absl::StrAppend(&name, " (", part.holder->module_type(), ")");
    if (!nodes.contains(name)) nodes[outer].parts.push_back(name);
    nodes[name].bytes += part.bytes;
    if (is_last) return;
    outer = name;
  }
}

void ListModuleBytes(const ModuleNodes& nodes, const std::string& outer, uint64_t min_bytes,
                     std::vector<ModuleBytes>& list) {
  std::vector<std::string> names = nodes.at(outer).parts;
  std::ranges::stable_sort(names, std::greater(),
                           [&](const std::string& name) { return nodes.at(name).bytes; });
  for (const std::string& name : names) {
    const ModuleNode& node = nodes.at(name);
    if (node.bytes < min_bytes) return;
    // A list of modules says no more than its members do.
    const bool is_list = node.parts.size() == 1 && node.parts.front().starts_with(name + ".*") &&
                         nodes.at(node.parts.front()).bytes == node.bytes;
    if (!is_list) list.push_back({name, node.bytes, !node.parts.empty()});
    ListModuleBytes(nodes, name, min_bytes, list);
  }
}

}  // namespace

uint64_t MemoryUse::TensorBytes() const { return table != nullptr ? table->bytes : 0; }

uint64_t MemoryUse::LargestBlockOfStep() const {
  uint64_t largest = 0;
  for (const HolderPart& part : parts) {
    if (part.earlier_bytes < part.bytes)
      largest = std::max(largest, ClampToU64(Share(part.bytes, part.blocks)));
  }
  return largest;
}

std::optional<MemoryUse> MemoryAtPeak(const RankView& view, MemoryDevice device) {
  const PoolHistory* const pool = view.rank.holders.Find(device);
  const MemoryTable* const table = pool != nullptr ? &pool->peak : nullptr;
  if (device) return LateUse(view, device, table);
  return UseOfHost(view, table, view.rank.holders.host_peak(), table != nullptr ? table->bytes : 0);
}

std::optional<MemoryUse> LatestMemory(const RankView& view, MemoryDevice device) {
  const PoolHistory* const pool = view.rank.holders.Find(device);
  return LateUse(view, device, pool != nullptr ? &pool->latest : nullptr);
}

std::optional<MemoryUse> MemoryAtFailure(const RankView& view, MemoryDevice device) {
  const PoolHistory* const pool = view.rank.holders.Find(device);
  return pool != nullptr && pool->failure ? LateUse(view, device, &*pool->failure) : std::nullopt;
}

std::vector<MemoryUse> MemoryPeaks(const RankView& view) {
  std::vector<MemoryUse> peaks;
  for (const auto& [device, pool] : view.rank.holders.pools()) {
    if (std::optional<MemoryUse> use = device ? MemoryAtPeak(view, device) : std::nullopt)
      peaks.push_back(*std::move(use));
  }
  std::ranges::stable_sort(peaks, std::greater(), &MemoryUse::TensorBytes);
  if (std::optional<MemoryUse> host = MemoryAtPeak(view, std::nullopt)) peaks.push_back(*std::move(host));
  return peaks;
}

std::vector<ModuleBytes> ActivationsByModule(const MemoryUse& use) {
  ModuleNodes nodes = {{"", {}}};
  for (const HolderPart& part : use.parts) {
    if (part.kind != HolderKind::kActivations || part.holder->module().empty()) continue;
    const std::string inside = part.holder->module() + ".";
    const auto is_inside = [&](const HolderPart& other) {
      return other.holder->module().starts_with(inside);
    };
    AddToModules(nodes, part, std::ranges::any_of(use.parts, is_inside));
  }
  std::vector<ModuleBytes> list;
  ListModuleBytes(nodes, "", ClampToU64(kMinShareOfNotableModule * use.kinds[HolderKind::kActivations]),
                  list);
  return list;
}

std::string DescribeKinds(const KindBytes& bytes, uint64_t whole) {
  std::vector<HolderKind> kinds;
  for (size_t index = 0; index < kHolderKindCount; ++index) {
    if (Share(bytes.bytes[index], whole) >= kMinShareOfNotableKind)
      kinds.push_back(static_cast<HolderKind>(index));
  }
  std::ranges::stable_sort(kinds, std::greater(), [&](HolderKind kind) { return bytes[kind]; });
  kinds.resize(std::min(kinds.size(), kMaxNotableKinds));
  return absl::StrJoin(kinds, ", ", [&](std::string* text, HolderKind kind) {
    absl::StrAppend(text, std::string(HolderKindName(kind)), " ", FormatBytes(bytes[kind]));
  });
}

}  // namespace stallwatch
