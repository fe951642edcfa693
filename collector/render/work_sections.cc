#include "collector/render/work_sections.h"

#include <ranges>

#include "collector/base/text.h"
#include "collector/ledger/work_parts.h"
#include "collector/timeline/step_time.h"

namespace stallwatch {
namespace {

constexpr size_t kMaxModuleRows = 24;
constexpr size_t kMaxWorkRows = 8;
constexpr size_t kLongestWorkCell = 90;
constexpr double kMinShareOfWorkRow = 0.01;

// Writes the columns that the three tables begin with.
class PartColumns {
 public:
  explicit PartColumns(const StepWork& work) : work_(work) {}

  Section NewSection(std::string_view title, std::initializer_list<Table::Column> more) const {
    Section section{std::string(title)};
    if (work_.has_times) section.table.columns = {{"forward"}, {"backward"}};
    section.table.columns.insert(section.table.columns.end(), {{"share"}, {"operations"}});
    section.table.columns.insert(section.table.columns.end(), more);
    return section;
  }

  // Adds nothing for a part that is too small to matter.
  void AddRow(Section& section, const WorkPart& part, std::initializer_list<std::string> more) const {
    const double share =
        work_.has_times ? Share(Seconds(part.ns()), work_.step_s) : Share(part.flops, work_.flops);
    if (share < kMinShareOfWorkRow) return;
    const auto time = [](double ns) { return ns > 0 ? FormatFineDuration(Seconds(ns)) : ""; };
    std::vector<std::string>& row = section.table.rows.emplace_back();
    if (work_.has_times) row = {time(part.forward_ns), time(part.backward_ns)};
    row.insert(row.end(), {FormatPercent(share), part.flops > 0 ? FormatFlops(part.flops) : ""});
    for (const std::string& cell : more) row.push_back(Shorten(cell, kLongestWorkCell));
  }

 private:
  const StepWork& work_;
};

}  // namespace

std::vector<Section> WorkSections(const RunData& run, const Rank& rank) {
  const std::optional<StepWork> work = MeanStepWork(rank, TypicalSteps(rank));
  if (!work) return {};
  const Timeline& timeline = run.timeline();
  const PartColumns columns(*work);
  const auto place = [&](const pb::Frame* line) { return line != nullptr ? timeline.Place(*line) : ""; };

  Section modules = columns.NewSection(
      kModulesTitle, {{"parameters"}, {"module", Table::kCode}, {"called at", Table::kCode}});
  for (const ModulePart& part : WorkByModule(timeline.stacks(), *work)) {
    if (modules.table.rows.size() == kMaxModuleRows) break;
    columns.AddRow(
        modules, part,
        {part.parameters > 0 ? FormatLargeCount(part.parameters) : "", part.Label(), place(part.line)});
  }
  if (!modules.empty() && rank.UsesGpu()) {
    modules.lines.emplace_back(work->has_times ? "the times are those of the GPU's kernels"
                                               : "without kernel times, the shares are of the operations");
  }

  Section lines =
      columns.NewSection("Lines of the model, for each step", {{"line", Table::kCode}, {"", Table::kCode}});
  const std::vector<LinePart> by_line = WorkByLine(timeline.stacks(), *work);
  for (const LinePart& part : by_line | std::views::take(kMaxWorkRows))
    columns.AddRow(lines, part, {place(part.line), part.line->source()});

  Section operators = columns.NewSection(
      "Products, convolutions and attention, for each step",
      {{work->has_times ? "rate" : ""}, {"calls"}, {"operator", Table::kCode}, {"", Table::kCode}});
  const std::vector<OperatorPart> by_operator = WorkByOperator(timeline.stacks(), *work);
  for (const OperatorPart& part : by_operator | std::views::take(kMaxWorkRows)) {
    const std::string rate = part.ns() > 0 ? FormatFlops(part.flops / Seconds(part.ns())) + "/s" : "";
    columns.AddRow(operators, part, {rate, FormatFigure(part.count), part.name, part.arguments});
  }
  return {modules, lines, operators};
}

}  // namespace stallwatch
