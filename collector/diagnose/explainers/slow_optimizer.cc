// slow-optimizer: an update costs far more than the batch calls for.
//
// One cause is an embedding with a dense gradient. Backward then writes the whole table, and the optimizer
// goes over all of it again, so the time in both phases makes one finding. The other cause is a loop over
// thousands of small tensors. The detector must not flag a table that is also the output layer, one of which
// a step uses a good part, or an optimizer that is slow only because the model is large.
#include <absl/container/btree_map.h>
#include <absl/container/btree_set.h>
#include <absl/strings/str_format.h>

#include <algorithm>

#include "collector/base/text.h"
#include "collector/diagnose/catalog.h"
#include "collector/diagnose/support/work_cost.h"
#include "collector/knowledge/tensor_types.h"
#include "collector/ledger/operator_lines.h"
#include "collector/timeline/gpu_load.h"
#include "collector/timeline/lines.h"
#include "collector/timeline/step_time.h"

namespace stallwatch {
namespace {

// A sparse update sorts and gathers its rows, and so costs several times as much for each as a dense one.
constexpr double kMinRowsForEachLookup = 10;
// It takes about this long for each element and each operator of the dense update, on a CPU and on a GPU.
constexpr double kSparseElementNs = 2;
constexpr double kSparseElementNsOnGpu = 0.02;
// On top of that come some thirty operators for each table, whatever its size.
constexpr double kFixedSparseUpdateNs = 300 * kMicrosecond;

// The largest common models have about this many tensors, and steps that dwarf their updates.
constexpr double kMinTensorsOfLoop = 500;
// A fused update still gathers each tensor and its state in Python, which costs as much as this many
// operators.
constexpr double kOperatorsForEachFusedTensor = 1.5;

// These are the subjects of the two findings.
constexpr std::string_view kOfEmbedding = "embedding";
constexpr std::string_view kOfLoop = "loop";

struct DenseTable {
  double Elements() const { return rows * width; }

  double rows = 0;
  double width = 0;
  double lookups = 0;  // in a step
  uint64_t stack = 0;
};

bool HasShapeOf(const pb::Argument& tensor, const DenseTable& table) {
  return tensor.has_type() && tensor.sizes_size() == 2 && SizeOf(tensor, 0) == table.rows &&
         SizeOf(tensor, 1) == table.width;
}

// Any other use with gradients, as in an output layer or a penalty on the weights, makes the gradient dense.
bool IsUsedWhole(const StepWork& work, const DenseTable& table) {
  const auto is_table = [&](const pb::Argument& tensor) { return HasShapeOf(tensor, table); };
  return std::ranges::any_of(work.calls, [&](const StepCall& each) {
    const pb::Work::Call& call = *each.call;
    return call.scope() == pb::Work::Call::WITH_GRAD && !ContainsAny(call.name(), {"embedding"}) &&
           call.name() != "aten::detach" && std::ranges::any_of(call.arguments(), is_table);
  });
}

bool MakesDenseGradient(const StepCall& call) {
  return ContainsAny(call.call->name(), {"embedding_dense_backward", "embedding_bag_dense_backward"});
}

std::vector<DenseTable> FindDenseTables(const StepWork& work) {
  absl::btree_set<std::pair<uint64_t, uint32_t>> is_dense;
  for (const StepCall& call : work.calls) {
    if (MakesDenseGradient(call)) is_dense.emplace(call.call->stack(), call.call->module());
  }
  absl::btree_map<std::pair<double, double>, DenseTable> by_shape;
  for (const StepCall& each : work.calls) {
    const pb::Work::Call& call = *each.call;
    const bool looks_up = call.name() == "aten::embedding" || call.name() == "aten::embedding_bag";
    if (!looks_up || call.arguments_size() < 2 || !is_dense.contains({call.stack(), call.module()})) continue;
    const pb::Argument& weight = call.arguments(0);
    DenseTable& table = by_shape[{SizeOf(weight, 0), SizeOf(weight, 1)}];
    table = {SizeOf(weight, 0), SizeOf(weight, 1), table.lookups + each.count * ElementsOf(call.arguments(1)),
             call.stack()};
  }
  std::vector<DenseTable> tables;
  for (const auto& [shape, table] : by_shape) {
    if (table.rows > kMinRowsForEachLookup * table.lookups && !IsUsedWhole(work, table))
      tables.push_back(table);
  }
  std::ranges::stable_sort(tables, std::greater(), &DenseTable::Elements);
  return tables;
}

// Returns the share of the call's own time that goes into the tables.
double ShareOfTables(const StepCall& call, std::span<const DenseTable> tables) {
  // The node's own time is that of the table's memory.
  if (call.IsBackward() && ContainsAny(call.call->name(), {"embedding", "Embedding"})) {
    if (std::ranges::count(tables, call.call->stack(), &DenseTable::stack) > 0) return 1;
  }
  if (call.call->scope() == pb::Work::Call::WITH_GRAD || call.call->arguments().empty()) return 0;
  const pb::Argument& first = call.call->arguments(0);
  double elements = 0;
  for (const DenseTable& table : tables) {
    const bool is_in_list = first.tensors() > 0 && ElementsOf(first) >= elements + table.Elements();
    if (is_in_list || HasShapeOf(first, table)) elements += table.Elements();
  }
  return Share(elements, ElementsOf(first));
}

// A phase also has time between its operators, much of which goes into freeing their large results. So each
// phase is divided as its operators are.
PhaseTimes TimeOfTables(const RankView& view, const StepWork& work, std::span<const DenseTable> tables) {
  std::array<double, kPhaseCount> all_ns{};
  std::array<double, kPhaseCount> tables_ns{};
  for (const StepCall& call : work.calls) {
    // Clipping and averaging of weights run outside any module.
    const bool tends_weights = call.call->scope() == pb::Work::Call::WITHOUT_GRAD && call.call->module() == 0;
    if (!call.IsBackward() && !call.IsUpdate() && !tends_weights) continue;
    const pb::Phase phase = call.IsBackward() ? pb::PHASE_BACKWARD : pb::PHASE_OPTIMIZER;
    all_ns[phase] += call.own_ns;
    tables_ns[phase] += call.own_ns * ShareOfTables(call, tables);
  }
  const PhaseTimes paced_ns = PacedPhases(view.rank, view.window());
  PhaseTimes times{};
  for (const pb::Phase phase : {pb::PHASE_BACKWARD, pb::PHASE_OPTIMIZER}) {
    const uint64_t phase_ns = view.rank.UsesGpu()
                                  ? std::min(paced_ns[phase], InWindowNs(view, work, all_ns[phase]))
                                  : OwnNs(view.window(), phase);
    times[phase] = ClampToU64(Share(tables_ns[phase], all_ns[phase]) * phase_ns);
  }
  return times;
}

// Estimates what the tables would cost a step if their gradients were sparse.
double SparseUpdateNs(const Rank& rank, const StepWork& work, std::span<const DenseTable> tables) {
  double ns = 0;
  for (const DenseTable& table : tables) {
    double operators = 0;
    for (const StepCall& call : work.calls)
      operators += call.IsUpdate() && ShareOfTables(call, {&table, 1}) > 0 ? call.count : 0;
    ns += kFixedSparseUpdateNs + (rank.UsesGpu() ? kSparseElementNsOnGpu : kSparseElementNs) * operators *
                                     table.lookups * table.width;
  }
  return ns;
}

std::optional<Finding> DetectDenseEmbedding(const RankView& view) {
  const std::optional<StepWork> work = TimedWork(view);
  const std::vector<DenseTable> tables = work ? FindDenseTables(*work) : std::vector<DenseTable>();
  if (!work || tables.empty()) return std::nullopt;
  const StepAggregate& window = view.window();
  const PhaseTimes times = TimeOfTables(view, *work, tables);
  const double saved_ns = window.PerStep(Total(times)) - SparseUpdateNs(view.rank, *work, tables);
  const std::optional<Cost> cost = JudgeSavedWork(view, *work, saved_ns);
  if (!cost) return std::nullopt;

  const DenseTable& largest = tables.front();
  Finding finding = LastingFinding(catalog::kSlowOptimizer, *cost);
  finding.subject = kOfEmbedding;
  finding.message = "the dense gradient of an embedding takes " + DescribeShareOfStep(window, Total(times));
  finding.location = PlaceOf(view.stacks(), largest.stack, Blame::kInnermost);
  finding.notes.push_back(absl::StrFormat(
      "a step looks up %s of its %s, but goes over them all: for %s in backward, and %s in the optimizer",
      FormatFigure(largest.lookups), FormatCount(ClampToU64(largest.rows), "row"),
      FormatDuration(Seconds(window.PerStep(times[pb::PHASE_BACKWARD]))),
      FormatDuration(Seconds(window.PerStep(times[pb::PHASE_OPTIMIZER])))));
  finding.notes.emplace_back(
      "rows that a step does not use then get no momentum or weight decay, which changes the numbers");
  Advise(finding, view, *cost,
         "give the embedding `sparse=True`, and update it with `SparseAdam`, `Adagrad` or `SGD`",
         GainOfRemovingNs(view, *cost, cost->lost_ns));
  return finding;
}

struct UpdateLoop {
  double tensors = 0;
  double operators = 0;
  double small_ns = 0;  // on the host, in operators that are too small to pay for their dispatch
  double all_ns = 0;
};

// Each line of the loop runs once for each tensor, or twice where it has two operators of one kind.
UpdateLoop MeasureUpdateLoop(const StepWork& work) {
  absl::btree_map<std::pair<uint64_t, std::string>, double> counts;
  UpdateLoop loop;
  for (const StepCall& each : work.calls) {
    const pb::Work::Call& call = *each.call;
    if (!each.IsUpdate() || call.parent() != 0) continue;
    const double mean_ns = Share(each.facts->host_ns, call.count());
    loop.all_ns += each.count * mean_ns;
    if (call.arguments().empty() || call.arguments(0).tensors() > 0) continue;
    loop.small_ns += each.count * std::min(mean_ns, kMaxTinyOperatorNs / 4);
    loop.operators += each.count;
    // A step's count is a tensor with one element, which a fused update also reads in Python.
    if (ElementsOf(call.arguments(0)) > 1) counts[{call.stack(), call.name()}] += each.count;
  }
  for (const auto& [line, count] : counts) loop.tensors = std::max(loop.tensors, count);
  return loop;
}

std::optional<Finding> DetectUpdateLoop(const RankView& view) {
  const StepAggregate& window = view.window();
  const std::optional<StepWork> work = MeanStepWork(view.rank, window);
  const UpdateLoop loop = work ? MeasureUpdateLoop(*work) : UpdateLoop();
  if (loop.tensors < kMinTensorsOfLoop) return std::nullopt;
  const uint64_t phase_ns = OwnNs(window, pb::PHASE_OPTIMIZER);
  const uint64_t arithmetic_ns = ClampToU64((loop.all_ns - loop.small_ns) * window.steps);
  const double saved_share = 1 - kOperatorsForEachFusedTensor * loop.tensors / loop.operators;
  const uint64_t saved_ns = ClampToU64(saved_share * SaturatingSub(phase_ns, arithmetic_ns));
  const std::optional<Cost> cost = Judge(
      view, window,
      {ExposedNs(view.rank, window, pb::PHASE_OPTIMIZER, saved_ns), OutlierNs(window, pb::PHASE_OPTIMIZER)});
  if (!cost) return std::nullopt;

  Finding finding = LastingFinding(catalog::kSlowOptimizer, *cost);
  finding.subject = kOfLoop;
  finding.phase = pb::PHASE_OPTIMIZER;
  finding.message = absl::StrFormat("the optimizer updates %s tensors one by one, and takes %s",
                                    FormatFigure(loop.tensors), DescribeShareOfStep(window, phase_ns));
  const auto update = std::ranges::max_element(
      work->calls, {}, [](const StepCall& call) { return call.IsUpdate() ? call.count : 0; });
  finding.location = PlaceOf(view.stacks(), update->call->stack());
  finding.notes.push_back("that is " + FormatFigure(loop.operators) + " operators in each step");
  Advise(finding, view, *cost,
         "give the optimizer `fused=True`, if it is Adam, AdamW, Adagrad or SGD; else keep weights of one "
         "shape in one tensor");
  return finding;
}

// Freeing a table's gradient, and the loop itself, look like Python or overhead to the ledger.
bool ClaimsUpdating(const KindOfTime& time) { return time.phase == pb::PHASE_OPTIMIZER && time.Computes(); }

}  // namespace

constexpr FindingType catalog::kSlowOptimizer = {
    .id = "slow-optimizer",
    .meaning = "An update costs far more than the batch calls for.",
    .rule =
        "A fifth of the time could be saved, in backward and the optimizer together, on an embedding with a "
        "dense "
        "gradient of which a step looks up under a tenth of the rows; or in an optimizer that updates 500 "
        "tensors "
        "or more one by one. A table that is also used whole, as by the output layer, does not count.",
    .fixes =
        "Use `nn.Embedding(..., sparse=True)` with `SparseAdam`, `Adagrad` or `SGD`. Give the optimizer "
        "`fused=True`, or keep many small weights in one tensor.",
    .detectors = {{.pace = Pace::kDeliberate, .of_rank = DetectDenseEmbedding, .order = 80},
                  {.pace = Pace::kDeliberate, .of_rank = DetectUpdateLoop, .order = 81}},
    .claims = ClaimsUpdating,
    .explains = {{&kSlowBackward, Reach::kSameRank, kOfEmbedding},
                 {&kLaunchBound, Reach::kSameRank, kOfLoop}},
    .can_make_rank_late = true,
};

}  // namespace stallwatch
