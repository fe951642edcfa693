#include "collector/diagnose/support/lack_of_memory.h"

#include <absl/strings/match.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <ranges>

#include "collector/base/text.h"
#include "collector/diagnose/support/activation_fixes.h"
#include "collector/diagnose/support/growth_cause.h"
#include "collector/timeline/lines.h"

namespace stallwatch {
namespace {

constexpr size_t kMaxHoldersInNotes = 3;
constexpr double kMinShareOfHolderInNotes = 0.05;
// Memory that could be had with no change to the training is named first, if it is this much of the whole.
constexpr double kMinShareOfWaste = 0.2;
// CUDA's context, NCCL's buffers and the like take up to this much in a healthy job.
constexpr uint64_t kUsualBytesOutsideAllocator = 2048 * kMebibyte;
// Fewer kept blocks than this are a variable of the last step or a data set, and no pile.
constexpr uint64_t kMinBlocksOfPile = 4;

const HolderRow* LargestRowOf(const MemoryUse& use, HolderKind kind) {
  const auto found = std::ranges::find(use.rows, kind, &HolderRow::kind);
  return found != use.rows.end() ? &*found : nullptr;
}

const pb::Frame* LineOfLargest(const MemoryUse& use, HolderKind kind) {
  const HolderRow* const row = LargestRowOf(use, kind);
  return row != nullptr ? row->line : nullptr;
}

MemoryFix FixOfKeptTensors(const RankView& view, const MemoryUse& use) {
  const HolderRow& row = *LargestRowOf(use, HolderKind::kKept);
  if (row.blocks < kMinBlocksOfPile)
    return {row.line, "this line's tensors outlive their step: `del` them once they have been used"};
  return {row.line, HelpForKeptTensors(view, use.device, row.line)};
}

// Returns whether training has begun again with another optimizer, and the models now take far more than they
// did.
bool KeepsEarlierModels(const RankView& view, const MemoryUse& use) {
  constexpr double kMinFactorOfFirstModel = 1.8;
  const auto of_models = [](const KindBytes& kinds) {
    return kinds[HolderKind::kWeights] + kinds[HolderKind::kOptimizer];
  };
  const std::vector<MemoryMoment>& moments = view.rank.holders.Find(use.device)->moments;
  const auto first = std::ranges::find_if(moments, [](const MemoryMoment& each) {
    return each.kinds[HolderKind::kGradients] > 0 && each.step > 1;
  });
  return view.rank.history.starts() > 1 && first != moments.end() &&
         of_models(use.kinds) >= kMinFactorOfFirstModel * of_models(first->kinds);
}

MemoryFix FixOfModel(const RankView& view, const MemoryUse& use) {
  if (KeepsEarlierModels(view, use)) {
    return {LineOfLargest(use, HolderKind::kWeights),
            "the models of earlier trainings seem to be alive still: `del` each and its optimizer, or keep "
            "only its `state_dict` on the host"};
  }
  const pb::Memory& table = use.table->record;
  if (table.origin() == pb::Memory::UPDATE) {
    return {LineOfLargest(use, HolderKind::kOptimizer),
            "the optimizer's state does not fit beside the weights, and a smaller batch will not help: pass "
            "`fused=True` or `foreach=False` to save its temporary copies; else use an optimizer with less "
            "state, such as an 8-bit one, or shard it with FSDP or ZeRO"};
  }
  return {LineOfLargest(use, HolderKind::kWeights),
          "the model itself is too large, and a smaller batch will not help: keep its weights in bfloat16, "
          "train fewer of them (as with LoRA), or shard them with FSDP"};
}

MemoryFix FixOfOthersOnGpu(const MemoryUse& use) {
  if (use.kinds[HolderKind::kOtherProcesses] >= use.kinds[HolderKind::kOutside]) {
    return {nullptr,
            "another process holds much of this GPU: find it with `nvidia-smi` and end it, or choose another "
            "GPU with CUDA_VISIBLE_DEVICES"};
  }
  return {
      nullptr,
      "much of this GPU is not PyTorch's: look in `nvidia-smi` for another process, and else for a library "
      "with an allocator of its own, such as TensorFlow, JAX or CuPy"};
}

MemoryFix FixOfHostBesideTensors(const RankView& view, const MemoryUse& use) {
  constexpr size_t kMinPoints = 4;
  constexpr uint64_t kMinSteps = 16;
  const double min_mib = kMinShareOfWaste * use.kinds[HolderKind::kOutside] / kMebibyte;
  if (const std::optional<Growth> growth =
          FindSteadyGrowth(view.rank.memory, &MemoryPoint::trainer_mib, {kMinPoints, kMinSteps, min_mib})) {
    const GrowthCause cause = CauseOfGrowth(view, std::nullopt, *growth);
    return {cause.line,
            absl::StrFormat("memory grew by %s a step: %s", FormatMib(growth->PerStep()), cause.help)};
  }
  return {nullptr,
          "most of the memory is not in tensors: look for data that is loaded whole into lists or NumPy "
          "arrays, and map or stream it"};
}

MemoryFix FixOfOtherTensors(const MemoryUse& use) {
  const bool is_request = use.kinds[HolderKind::kOther] < use.table->record.failure().bytes();
  const pb::Frame* const line = is_request ? nullptr : LineOfLargest(use, HolderKind::kOther);
  if (!use.device)
    return {line, "check the size of what this line allocates; map or stream data that is this large"};
  if (line != nullptr && absl::StrContains(line->source(), "torch.load("))
    return {line, "load this with `map_location=\"cpu\"`, and `del` it once it has been used"};
  return {line,
          "check the size of what this line allocates; keep data on the host, and move one batch at a time"};
}

// Returns a fix that leaves the training as it is, if one would free enough.
std::optional<MemoryFix> FixOfWaste(const RankView& view, const MemoryUse& use) {
  const pb::Memory::Failure& failure = use.table->record.failure();
  const uint64_t lacking =
      SaturatingSub(failure.bytes(), WasRefusedByOwnLimit(failure) ? 0 : failure.free_bytes());
  const auto is_enough = [&](uint64_t bytes) {
    return Share(bytes, use.kinds.Total()) >= kMinShareOfWaste && bytes >= lacking;
  };
  std::vector<std::pair<uint64_t, MemoryFix>> fixes;
  if (const auto [bytes, fix] = FixOfNeedlessGraph(view, use); is_enough(bytes))
    fixes.emplace_back(bytes, fix);
  if (const uint64_t bytes = use.kinds[HolderKind::kKept]; is_enough(bytes))
    fixes.emplace_back(bytes, FixOfKeptTensors(view, use));
  const uint64_t of_others = use.kinds[HolderKind::kOtherProcesses] +
                             SaturatingSub(use.kinds[HolderKind::kOutside], kUsualBytesOutsideAllocator);
  if (use.device && is_enough(of_others)) fixes.emplace_back(of_others, FixOfOthersOnGpu(use));
  if (!fixes.empty()) return std::ranges::max(fixes, {}, &decltype(fixes)::value_type::first).second;
  // Tensors that pile up also split the reserve, so that is named only where nothing else is to blame.
  if (!is_enough(use.kinds[HolderKind::kReserve]) || failure.has_expandable_segments()) return std::nullopt;
  if (failure.has_cuda_graphs()) {
    return MemoryFix{nullptr,
                     "the pools of CUDA graphs may hold the unused reserve: capture fewer graphs, or let "
                     "them share one `pool`; else set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True"};
  }
  return MemoryFix{nullptr,
                   "the allocator has enough memory, but in pieces that are too small: set "
                   "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True"};
}

MemoryFix FixOfLargestKind(const RankView& view, const MemoryUse& use) {
  using enum HolderKind;
  const pb::Memory& table = use.table->record;
  // The request that failed counts with those of its origin.
  KindBytes kinds = use.kinds;
  kinds[KindOfOrigin(table.origin(), /*is_fresh=*/true)] += table.failure().bytes();
  // A backward pass's own gradients shrink with the batch, and those of the weights take no more than they
  // do.
  const uint64_t of_weights = std::min(kinds[kGradients], kinds[kWeights]);
  const uint64_t of_batch =
      kinds[kActivations] + kinds[kBatches] + kinds[kUnlisted] + kinds[kGradients] - of_weights;
  const uint64_t of_model = kinds[kWeights] + kinds[kOptimizer] + of_weights;
  const uint64_t not_tensors = use.device ? 0 : kinds[kOutside];
  const uint64_t most =
      std::max({of_batch, of_model, kinds[kOther], kinds[kKept], not_tensors, kinds[kWorkers]});
  const bool is_in_pass = table.has_failure() && table.origin() != pb::Memory::UPDATE;
  if (most == of_batch || (is_in_pass && Share(of_batch, kinds.Total()) >= kMinShareOfWaste))
    return FixOfActivations(view, use);
  if (most == of_model) return FixOfModel(view, use);
  if (most == kinds[kKept]) return FixOfKeptTensors(view, use);
  if (most == kinds[kWorkers]) {
    return {nullptr,
            "use fewer workers or a lower `prefetch_factor`, and keep the data set's large lists in NumPy "
            "arrays"};
  }
  return most == not_tensors ? FixOfHostBesideTensors(view, use) : FixOfOtherTensors(use);
}

void AddHolderNotes(Finding& finding, const RankView& view, const MemoryUse& use) {
  const std::string whole = use.limit_bytes ? " " + FormatBytes(*use.limit_bytes) : "";
  finding.notes.push_back(
      absl::StrFormat("%s%s held: %s", use.device ? absl::StrFormat("GPU %d's", *use.device) : "the job's",
                      whole.empty() ? " memory" : whole, DescribeKinds(use.kinds, use.kinds.Total())));
  const auto has_line = [](const HolderRow& row) { return row.line != nullptr; };
  for (const HolderRow& row :
       use.rows | std::views::filter(has_line) | std::views::take(kMaxHoldersInNotes)) {
    if (Share(row.bytes, use.kinds.Total()) < kMinShareOfHolderInNotes) break;
    finding.notes.push_back(absl::StrFormat("%s of %s in %s, allocated at %s", FormatBytes(row.bytes),
                                            HolderKindName(row.kind), FormatCount(row.blocks, "block"),
                                            DescribeLine(view.timeline, *row.line)));
  }
  const pb::Memory::Failure& failure = use.table->record.failure();
  if (WasRefusedByOwnLimit(failure)) {
    finding.notes.push_back(absl::StrFormat(
        "%s were free, so a limit such as `set_per_process_memory_fraction` may have refused the request",
        FormatBytes(failure.free_bytes())));
  }
}

bool ExceptionSays(const Rank& rank, const char* words) {
  return rank.exception && absl::StrContains(rank.exception->message(), words);
}

}  // namespace

bool HasRunOutOnHost(const Rank& rank) {
  if (rank.exit && rank.exit->killed_for_memory()) return true;
  return ExceptionSays(rank, "DefaultCPUAllocator") ||
         (rank.exception &&
          (rank.exception->type() == "MemoryError" || rank.exception->type().ends_with("ArrayMemoryError")));
}

bool HasRunOutOnGpu(const Rank& rank) {
  return ExceptionSays(rank, "CUDA") && ExceptionSays(rank, "out of memory");
}

bool ExplainLackOfMemory(Finding& finding, const RankView& view, const MemoryUse& use) {
  if (use.table == nullptr) return false;
  AddHolderNotes(finding, view, use);
  const std::optional<MemoryFix> of_waste = FixOfWaste(view, use);
  const MemoryFix fix = of_waste ? *of_waste : FixOfLargestKind(view, use);
  finding.help = fix.help;
  if (fix.line == nullptr) return true;
  const auto is_elsewhere = [&](const std::optional<pb::Frame>& place) {
    return !place || view.timeline.Place(*place) != view.timeline.Place(*fix.line);
  };
  // The holder's line may be the very one in a library at which the request failed.
  if (finding.location && is_elsewhere(finding.location) &&
      is_elsewhere(PlaceOf(view.stacks(), use.table->record.failure().stack(), Blame::kInnermost))) {
    finding.notes.push_back(
        absl::StrFormat("%s at %s, which only came last",
                        view.rank.exception ? "the request that failed was" : "it was last seen",
                        view.timeline.Place(*finding.location)));
  }
  finding.location = *fix.line;
  return true;
}

std::optional<MemoryUse> HostMemoryAtEnd(const RankView& view) {
  std::optional<MemoryUse> use;
  if (ExceptionSays(view.rank, "DefaultCPUAllocator")) use = MemoryAtFailure(view, std::nullopt);
  return use ? use : LatestMemory(view, std::nullopt);
}

std::optional<MemoryUse> GpuMemoryAtEnd(const RankView& view) {
  const std::optional<uint32_t> device = view.rank.holders.last_failed_gpu();
  if (device && ExceptionSays(view.rank, "Tried to allocate")) return MemoryAtFailure(view, device);
  return LatestMemory(view, view.rank.gpu.device.value_or(0));
}

}  // namespace stallwatch
