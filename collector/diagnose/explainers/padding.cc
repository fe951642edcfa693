// padding: most of a batch of token ids is padding, and the model computes on all of it.
//
// The shim measures the padding while the ids are in the host's memory. The time that shorter rows would save
// comes from the operators whose tensors have the batch's length, and from attention, which has it twice. The
// detector must not flag a model that packs its sequences, a mask or labels, one batch that happens to be
// short, or one short input beside a full one.
#include <absl/strings/str_format.h>

#include <algorithm>
#include <cmath>

#include "collector/base/text.h"
#include "collector/diagnose/catalog.h"
#include "collector/diagnose/support/work_cost.h"
#include "collector/knowledge/tensor_types.h"
#include "collector/timeline/lines.h"

namespace stallwatch {
namespace {

// Rows of random lengths that are padded to the longest are about half padding, which is how most jobs train.
constexpr double kMinShareOfPadding = 0.6;
// Rows that are grouped by length still differ a little.
constexpr double kPaddingOfGroupedRows = 1.1;
// An operator takes this long however short the rows are.
constexpr double kLeastOperatorNs = 4 * kMicrosecond;

struct PaddedBatch {
  const pb::Argument& Ids() const { return lookup->call->arguments(1); }
  double MeanRow() const { return (1 - share) * length; }

  const StepCall* lookup = nullptr;
  double rows = 0;
  double length = 0;
  double width = 0;  // of the embedding
  double share = 0;
  double longest_row = 0;
};

// Ids that are looked up on a GPU were measured on their way there, among other tensors of their shape.
// Labels may have more padding than the ids, so the least counts.
PaddedBatch MeasureBatch(const StepCall& lookup, std::span<const StepCall> calls) {
  const pb::Argument& ids = lookup.call->arguments(1);
  const pb::Argument* measured = ids.on_host() ? &ids : nullptr;
  for (const StepCall& call : ids.on_host() ? calls.first(0) : calls) {
    if (call.call->arguments().empty()) continue;
    const pb::Argument& moved = call.call->arguments(0);
    if (moved.longest_row() == 0 || !std::ranges::equal(moved.sizes(), ids.sizes())) continue;
    if (measured == nullptr || moved.padding_per_mille() < measured->padding_per_mille()) measured = &moved;
  }
  if (measured == nullptr || measured->longest_row() == 0) return {};
  const int length_index = measured->is_sequence_first() ? 0 : 1;
  return {&lookup,
          SizeOf(ids, 1 - length_index),
          SizeOf(ids, length_index),
          SizeOf(lookup.call->arguments(0), 1),
          std::min(1.0, measured->padding_per_mille() / 1000.0),
          static_cast<double>(measured->longest_row())};
}

// Returns the batch with the most padding in the profile, followed by the others of its shape. Those are a
// model's further inputs, such as the source beside a target, and their operators cannot be told from its
// own.
std::vector<PaddedBatch> MostPaddedBatches(std::span<const StepCall> calls) {
  std::vector<PaddedBatch> batches;
  for (const StepCall& call : calls) {
    const pb::Work::Call& lookup = *call.call;
    if (lookup.name() != "aten::embedding" || lookup.arguments_size() < 2 ||
        lookup.arguments(1).sizes_size() != 2)
      continue;
    if (const PaddedBatch batch = MeasureBatch(call, calls); batch.lookup != nullptr)
      batches.push_back(batch);
  }
  std::ranges::stable_sort(batches, std::greater(),
                           [](const PaddedBatch& each) { return each.share * each.rows * each.length; });
  if (batches.empty() || batches.front().share == 0) return {};
  const auto& sizes = batches.front().Ids().sizes();
  std::erase_if(batches,
                [&](const PaddedBatch& each) { return !std::ranges::equal(each.Ids().sizes(), sizes); });
  return batches;
}

// Returns how often the tensor has the batch's length: never, once, or twice as attention's scores do. A
// weight has neither three dimensions nor a row for each token.
int PowerOfLength(const pb::Argument& tensor, const PaddedBatch& batch) {
  const double tokens = batch.rows * batch.length;
  if (tensor.tensors() > 0 || ElementsOf(tensor) < tokens) return 0;
  if (tensor.sizes_size() < 3) return SizeOf(tensor, 0) == tokens || SizeOf(tensor, 1) == tokens ? 1 : 0;
  if (std::fmod(ElementsOf(tensor), tokens) != 0 || std::ranges::count(tensor.sizes(), batch.length) == 0)
    return 0;
  const bool is_square = SizeOf(tensor, -1) == batch.length && SizeOf(tensor, -2) == batch.length;
  const bool is_embedded = batch.width == batch.length && ElementsOf(tensor) == tokens * batch.width;
  return is_square && !is_embedded ? 2 : 1;
}

int PowerOfLength(const StepCall& call, const PaddedBatch& batch) {
  int power = 0;
  for (const pb::Argument& tensor : call.call->arguments())
    power = std::max(power, PowerOfLength(tensor, batch));
  if (power == 0 || !call.facts->work) return power;
  const OperatorWork& work = *call.facts->work;
  const bool makes_scores = work.batch > 1 && work.rows == batch.length && work.columns == batch.length;
  return work.family == OperatorWork::kAttention || makes_scores ? 2 : power;
}

double SavedByRowsOf(double length, const PaddedBatch& batch, std::span<const StepCall> calls) {
  const double kept = std::min(1.0, Share(length, batch.length));
  double saved_ns = 0;
  for (const StepCall& call : calls) {
    if (call.facts->is_within_counted || call.IsUpdate()) continue;
    const double ns = call.facts->work ? call.total_ns : call.own_ns;
    saved_ns +=
        std::max(0.0, ns - call.count * kLeastOperatorNs) * (1 - std::pow(kept, PowerOfLength(call, batch)));
  }
  return saved_ns;
}

std::optional<Finding> DetectPadding(const RankView& view) {
  const std::optional<StepWork> work = TimedWork(view);
  if (!work) return std::nullopt;
  const std::vector<std::span<const StepCall>> profiles = work->CallsByProfile();
  PaddedBatch latest;
  double share = 0;
  double saved_by_cutting_ns = 0;
  double saved_by_grouping_ns = 0;
  for (const std::span<const StepCall> calls : profiles) {
    const std::vector<PaddedBatch> batches = MostPaddedBatches(calls);
    if (batches.empty()) continue;
    latest = batches.front();
    double lookups = 0;
    for (const PaddedBatch& batch : batches) lookups += batch.lookup->count;
    for (const PaddedBatch& batch : batches) {
      const double weight = Share(batch.lookup->count, lookups);
      const double grouped_row = std::min(batch.longest_row, kPaddingOfGroupedRows * batch.MeanRow());
      share += weight * batch.share / profiles.size();
      saved_by_cutting_ns += weight * SavedByRowsOf(batch.longest_row, batch, calls);
      saved_by_grouping_ns += weight * SavedByRowsOf(grouped_row, batch, calls);
    }
  }
  // On a CPU more profiles come soon. Those with kernel times are minutes apart.
  const bool has_seen_enough = profiles.size() > 1 || view.rank.UsesGpu();
  if (share < kMinShareOfPadding || !has_seen_enough) return std::nullopt;
  const std::optional<Cost> of_cutting = JudgeSavedWork(view, *work, saved_by_cutting_ns);
  const bool cuts = of_cutting && of_cutting->severity == Severity::kWarning;
  std::optional<Cost> cost = cuts ? of_cutting : JudgeSavedWork(view, *work, saved_by_grouping_ns);
  if (!cost || cost->severity == Severity::kNote) return std::nullopt;
  // Grouping changes which samples share a batch, so leaving it out may be meant.
  if (!cuts) cost->severity = Severity::kNote;

  Finding finding = LastingFinding(catalog::kPadding, *cost);
  finding.message = absl::StrFormat("%s of a batch is padding", FormatPercent(share));
  finding.location = PlaceOf(view.stacks(), latest.lookup->call->stack());
  finding.notes.push_back(absl::StrFormat(
      "the ids are %s; in the last batch that was read, the mean row has %.0f tokens and the longest %.0f",
      DescribeTensor(latest.Ids()), latest.MeanRow(), latest.longest_row));
  Advise(
      finding, view, *cost,
      cuts
          ? "pad each batch only to its longest row, as `padding=\"longest\"` does in a collator"
          : "put rows of like length into one batch, as `group_by_length=True` does, which changes the order "
            "of the samples");
  return finding;
}

}  // namespace

constexpr FindingType catalog::kPadding = {
    .id = "padding",
    .meaning = "Most of a batch of token ids is padding, and the model computes on all of it.",
    .rule =
        "In the profiled steps, 60% of the ids that an embedding looks up are runs of one value at the end "
        "or the "
        "start of their rows. It is a warning if cutting each batch to its longest row would save a fifth of "
        "the "
        "time, and a note if only grouping by length would. The ids must pass through the host's memory in "
        "the "
        "training loop, and on a GPU this needs kernel times.",
    .fixes = "Pad each batch to its longest row, group rows by length, or pack several into one.",
    .detectors = {{.pace = Pace::kDeliberate, .of_rank = DetectPadding}},
};

}  // namespace stallwatch
