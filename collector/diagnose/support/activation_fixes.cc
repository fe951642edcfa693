#include "collector/diagnose/support/activation_fixes.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "collector/base/text.h"
#include "collector/diagnose/support/graph_in_validation.h"

namespace stallwatch {
namespace {

// A step may call its model on two views of a batch. More calls than this look like a loop over batches.
constexpr uint32_t kMaxCallsOfStep = 2;
constexpr double kMinShareOfAttention = 0.4;
constexpr double kMinShareToCheckpoint = 0.3;
// The allocator cannot use every byte.
constexpr double kUsableShareOfRoom = 0.9;
// Beside the activations, a backward pass holds the gradients of an operator's output and of its inputs.
constexpr double kLargestBlocksOfBackward = 3;
// Adam keeps two tensors for each weight, and its usual implementation makes a third while it updates.
constexpr uint64_t kStateForEachWeight = 2;
constexpr double kShareThatIsMostOfModel = 0.75;
// A request outside the model that dwarfs the batch's other tensors does not grow as they do.
constexpr double kMaxShareBesideLoneRequest = 0.1;
constexpr const char* kHelpForLoneRequest =
    "this one request is far larger than the batch's other tensors: check the shapes in this line, as for "
    "broadcasting that was not meant, or compute it in chunks";
// Past this, one sample is unlikely to fit.
constexpr double kMaxFactorOfSmallerBatch = 64;

bool IsNeedlessGraph(const RankView& view, const pb::Memory& table, const pb::Memory::Holder& holder) {
  if (holder.goes_backward()) return false;
  if (holder.origin() == pb::Memory::EVAL_WITH_GRAD) return true;
  if (holder.origin() != pb::Memory::WITH_GRAD) return false;
  if ((view.stacks().Activities(holder.stack()) & kValidating) != 0) return true;
  // Any graph of the first step has yet to go backward.
  return table.model_calls() > kMaxCallsOfStep && (table.has_gone_backward() || !table.has_optimizer());
}

// Attention that is written out keeps a score for each pair of tokens. Its lines are known by their text.
bool IsAttentionScores(const Stacks& stacks, uint64_t stack, const std::string& module_type) {
  const pb::Frame* const line = stacks.LineToBlame(stack, Blame::kInnermost);
  if (line == nullptr) return false;
  const std::string source = absl::AsciiStrToLower(line->source());
  const bool has_softmax = absl::StrContains(source, "softmax") && !absl::StrContains(source, "log_softmax");
  const bool has_product = ContainsAny(source, {"@", "matmul", "bmm", "einsum"});
  const bool turns_keys = ContainsAny(source, {"transpose(", ".mt", "einsum"});
  const bool is_in_attention =
      ContainsAny(absl::AsciiStrToLower(absl::StrCat(module_type, " ", line->function(), " ", source)),
                  {"attention", "attn"});
  return (has_softmax && (has_product || is_in_attention)) || (has_product && turns_keys && is_in_attention);
}

// This module writes its scores out only because it returns them by default.
std::optional<MemoryFix> FixOfMultiheadAttention(const Stacks& stacks, const MemoryUse& use) {
  const auto is_of_scores = [&](uint64_t stack, const std::string& module_type) {
    return module_type == "MultiheadAttention" &&
           ContainsAny(stacks.InnermostFrame(stack).source(),
                       {"softmax", "attn_output_weights =", "_VF.dropout"});
  };
  const pb::Memory::Failure& failure = use.table->record.failure();
  uint64_t stack = is_of_scores(failure.stack(), failure.module_type()) ? failure.stack() : 0;
  uint64_t bytes = stack != 0 ? failure.bytes() : 0;
  for (const HolderPart& part : use.parts) {
    if (part.kind != HolderKind::kActivations ||
        !is_of_scores(part.holder->stack(), part.holder->module_type()))
      continue;
    bytes += part.bytes;
    stack = part.holder->stack();
  }
  const double share = Share(bytes, use.kinds[HolderKind::kActivations] + failure.bytes());
  if (share < kMinShareOfAttention) return std::nullopt;
  return MemoryFix{
      stacks.LineToBlame(stack, Blame::kInnermost),
      absl::StrFormat(
          "attention's scores are %s of the activations: pass `need_weights=False`, so that it is fused",
          FormatPercent(share))};
}

// Dropout, masks and changes of type make further tensors of the scores' size in the same function.
std::optional<MemoryFix> FixOfAttention(const RankView& view, const MemoryUse& use) {
  const Stacks& stacks = view.stacks();
  const pb::Memory::Failure& failure = use.table->record.failure();
  const auto line_of = [&](uint64_t stack) { return stacks.LineToBlame(stack, Blame::kInnermost); };
  const pb::Frame* line = nullptr;
  double block_bytes = 0;
  if (IsAttentionScores(stacks, failure.stack(), failure.module_type())) {
    line = line_of(failure.stack());
    block_bytes = failure.bytes();
  }
  for (const HolderPart& part : use.parts) {
    if (part.kind != HolderKind::kActivations || Share(part.bytes, part.blocks) <= block_bytes ||
        !IsAttentionScores(stacks, part.holder->stack(), part.holder->module_type()))
      continue;
    line = line_of(part.holder->stack());
    block_bytes = Share(part.bytes, part.blocks);
  }
  if (line == nullptr) return std::nullopt;
  constexpr int kMaxLinesFromScores = 12;
  const auto is_of_scores = [&](uint64_t stack, double bytes) {
    const pb::Frame* const other = line_of(stack);
    constexpr double kLargestFactorOfScores = 4;
    return other != nullptr && other->file() == line->file() && other->function() == line->function() &&
           std::abs(static_cast<int>(other->line() - line->line())) <= kMaxLinesFromScores &&
           bytes * kLargestFactorOfScores >= block_bytes && bytes <= block_bytes * 2;
  };
  uint64_t bytes = is_of_scores(failure.stack(), failure.bytes()) ? failure.bytes() : 0;
  for (const HolderPart& part : use.parts) {
    if (part.kind == HolderKind::kActivations &&
        is_of_scores(part.holder->stack(), Share(part.bytes, part.blocks)))
      bytes += part.bytes;
  }
  const double share = Share(bytes, use.kinds[HolderKind::kActivations] + failure.bytes());
  if (share < kMinShareOfAttention) return std::nullopt;
  return MemoryFix{line, absl::StrFormat("attention's scores are %s of the activations: use "
                                         "`F.scaled_dot_product_attention`, which keeps none",
                                         FormatPercent(share))};
}

// Returns how many bytes the tensors of a batch may take, beside all that does not shrink with it.
double RoomForBatch(const MemoryUse& use) {
  using enum HolderKind;
  const pb::Memory& table = use.table->record;
  uint64_t trained_bytes = 0;
  for (const HolderPart& part : use.parts) {
    if (part.holder->origin() == pb::Memory::TRAINED_WEIGHT && table.origin() != pb::Memory::WITHOUT_GRAD)
      trained_bytes += part.bytes;
  }
  const bool awaits_state = table.has_optimizer() && !table.has_updated();
  const uint64_t state_bytes =
      std::max(awaits_state ? kStateForEachWeight * trained_bytes : 0, use.kinds[kOptimizer]);
  const uint64_t lasting =
      use.kinds[kWeights] + use.kinds[kOther] + use.kinds[kKept] +
      std::max(trained_bytes, table.origin() != pb::Memory::BACKWARD ? use.kinds[kGradients] : 0) +
      state_bytes;
  const uint64_t beside = use.kinds[kOutside] + use.kinds[kWorkers] + use.kinds[kOtherProcesses];
  const uint64_t for_tensors =
      std::max(use.TensorBytes(), SaturatingSub(use.limit_bytes.value_or(0), beside));
  return kUsableShareOfRoom * SaturatingSub(for_tensors, lasting);
}

double ShareThatRan(const pb::Memory::Failure& failure) {
  return failure.model_per_mille() > 0 ? std::min(1.0, failure.model_per_mille() / 1000.0) : 1;
}

// By how many times the batch must shrink, as powers of two. The pass that ran out shows only part of what it
// needs.
struct SmallerBatch {
  double least;   // The modules that have yet to run need nothing.
  double enough;  // They need as much as those that have run.
};

SmallerBatch EstimateSmallerBatch(const RankView& view, const MemoryUse& use) {
  const pb::Memory& table = use.table->record;
  const pb::Memory::Failure& failure = table.failure();
  const double room = RoomForBatch(use);
  const auto factor = [&](double bytes) {
    return room > 0 ? std::exp2(std::ceil(std::log2(std::max(bytes / room, 2.0)))) : INFINITY;
  };
  double seen = use.kinds[HolderKind::kActivations] + use.kinds[HolderKind::kBatches] +
                use.kinds[HolderKind::kUnlisted] + failure.bytes();
  const double largest_block = std::max(failure.bytes(), use.LargestBlockOfStep());
  // Without a graph, each layer frees what the one before it made.
  if (table.origin() == pb::Memory::WITHOUT_GRAD) return {factor(seen), factor(seen + largest_block)};
  // A backward pass has freed some activations by the time that it runs out.
  const std::optional<MemoryUse> peak = MemoryAtPeak(view, use.device);
  if (peak && table.origin() == pb::Memory::BACKWARD)
    seen = std::max<double>(seen, peak->kinds[HolderKind::kActivations]);
  return {factor(seen + largest_block),
          factor(seen / ShareThatRan(failure) + kLargestBlocksOfBackward * largest_block)};
}

// Checkpointing pays where a series of modules each keep their own activations.
std::string AdviceToCheckpoint(const MemoryUse& use) {
  const std::vector<ModuleBytes> modules = ActivationsByModule(use);
  const auto in_series = [](const ModuleBytes& module) { return absl::StrContains(module.name, "*"); };
  const auto first = std::ranges::find_if(modules, in_series);
  if (first == modules.end()) return "";
  const std::string series = first->name.substr(0, first->name.find('*') + 1);
  uint64_t bytes = 0;
  for (const HolderPart& part : use.parts)
    bytes +=
        part.kind == HolderKind::kActivations && part.holder->module().starts_with(series) ? part.bytes : 0;
  const double share = Share(bytes, use.kinds[HolderKind::kActivations]);
  if (share < kMinShareToCheckpoint) return "";
  return absl::StrFormat("; or checkpoint `%s` (%s of the activations) with `torch.utils.checkpoint.%s`",
                         series, FormatPercent(share),
                         first->has_parts ? "checkpoint" : "checkpoint_sequential");
}

}  // namespace

// The allocator does not ask CUDA for what its own limit forbids.
bool WasRefusedByOwnLimit(const pb::Memory::Failure& failure) {
  constexpr uint64_t kLargestRoundingOfRequest = 64 * kMebibyte;
  return failure.free_bytes() > failure.bytes() + kLargestRoundingOfRequest;
}

std::pair<uint64_t, MemoryFix> FixOfNeedlessGraph(const RankView& view, const MemoryUse& use) {
  uint64_t bytes = 0;
  MemoryFix fix{.help = kHelpForGraphInValidation};
  for (const HolderPart& part : use.parts) {
    if (part.kind != HolderKind::kActivations || !IsNeedlessGraph(view, use.table->record, *part.holder))
      continue;
    bytes += part.bytes;
    // The shim lists the largest holder first.
    if (fix.line == nullptr) fix.line = CallerOfModel(view.stacks(), part.holder->stack());
  }
  return {bytes, fix};
}

MemoryFix FixOfActivations(const RankView& view, const MemoryUse& use) {
  const pb::Memory& table = use.table->record;
  const uint64_t wanted = table.failure().bytes();
  if (const auto [bytes, fix] = FixOfNeedlessGraph(view, use);
      2 * bytes > use.kinds[HolderKind::kActivations])
    return fix;
  if (const std::optional<MemoryFix> fix = FixOfMultiheadAttention(view.stacks(), use)) return *fix;
  if (const std::optional<MemoryFix> fix = FixOfAttention(view, use)) return *fix;
  const bool is_alone = table.failure().module_type().empty() && table.origin() != pb::Memory::BACKWARD &&
                        use.kinds[HolderKind::kActivations] < kMaxShareBesideLoneRequest * wanted;
  if (is_alone) return {nullptr, kHelpForLoneRequest};

  MemoryFix fix;
  const auto largest = std::ranges::find(use.rows, HolderKind::kActivations, &HolderRow::kind);
  if (largest != use.rows.end() && largest->bytes > wanted) fix.line = largest->line;
  const SmallerBatch batch = EstimateSmallerBatch(view, use);
  const bool has_graph = table.origin() != pb::Memory::WITHOUT_GRAD;
  if (WasRefusedByOwnLimit(table.failure())) {
    // That limit is unknown, so there is nothing to take a share of.
    fix.help = "raise that limit, or use a smaller batch";
  } else if (batch.least <= kMaxFactorOfSmallerBatch) {
    fix.help = absl::StrFormat("use 1/%.0f of the batch size", batch.enough);
    if (const double share = ShareThatRan(table.failure()); has_graph && share < kShareThatIsMostOfModel)
      absl::StrAppendFormat(&fix.help, " (about %s of the model had run)", FormatPercent(share));
    // Compiled code shows no modules, so nothing tells how much of the pass had run.
    const auto has_module = [](const HolderPart& part) { return !part.holder->module().empty(); };
    if (table.origin() != pb::Memory::BACKWARD && std::ranges::none_of(use.parts, has_module))
      fix.help += " or less";
    if (has_graph) fix.help += ", with gradient accumulation";
  } else if (use.limit_bytes && wanted > *use.limit_bytes) {
    return {nullptr, kHelpForLoneRequest};
  } else {
    fix.help = "a smaller batch alone will hardly fit: use shorter or smaller inputs, bfloat16, or FSDP";
  }
  // A job that has called its model once to try it may load its data only afterwards.
  if (fix.line != nullptr && largest->blocks == 1 && 2 * largest->bytes > use.kinds.Total())
    fix.help = "if this line's one tensor is a whole data set, keep it on the host; else " + fix.help;
  if (!has_graph) return fix;
  fix.help += AdviceToCheckpoint(use);
  if (table.model_calls() > kMaxCallsOfStep) {
    absl::StrAppendFormat(
        &fix.help, "; one graph holds %s of the model, so if those are separate batches, %s",
        FormatCount(table.model_calls(), "call"),
        table.has_gone_backward() ? "go backward after each"
                                  : "go backward after each, or validate under `torch.no_grad()`");
  } else if (!table.has_optimizer() && !table.has_gone_backward()) {
    fix.help = "if this is inference, run it under `torch.no_grad()`; else " + fix.help;
  }
  return fix;
}

}  // namespace stallwatch
