#include "collector/render/memory_sections.h"

#include <absl/strings/str_format.h>

#include <algorithm>
#include <ranges>

#include "collector/base/text.h"
#include "collector/render/memory_text.h"

namespace stallwatch {
namespace {

constexpr size_t kMaxHolderRows = 12;
constexpr size_t kMaxRowsOfActivations = 12;
constexpr size_t kLongestHolderCell = 90;
constexpr double kMinShareOfHolderRow = 0.01;
// A failure this near the peak would only be repeated by it.
constexpr double kMinShareThatIsPeak = 0.9;
constexpr size_t kMaxDevicesInSections = 8;

std::string WhereIs(const MemoryUse& use) { return use.device ? DeviceName(use.device) : "the host"; }

void AddWhatIsLeftOut(Section& section, const MemoryUse& use) {
  const pb::Memory& table = use.table->record;
  if (!use.device && table.unlisted_blocks() > 0) {
    section.lines.push_back(absl::StrFormat("about %s are not listed, and count as not tensors",
                                            FormatCount(table.unlisted_blocks(), "small block")));
  }
  if (table.merged_holders() > 0)
    section.lines.push_back(FormatCount(table.merged_holders(), "small holder") + " had no room for a line");
  if (table.refused_blocks() > 0) {
    section.lines.push_back(absl::StrFormat("the table was full for %s, whose lines are unknown",
                                            FormatCount(table.refused_blocks(), "block")));
  }
}

Section HoldersSection(const RankView& view, const MemoryUse& use, std::string title, std::string line) {
  Section section{std::move(title), {std::move(line)}};
  AddWhatIsLeftOut(section, use);
  section.table.columns = {
      {"size"},          {"share"}, {"holder", Table::kWords}, {"blocks"}, {"allocated at", Table::kCode},
      {"", Table::kCode}};
  const uint64_t total = use.kinds.Total();
  uint64_t rest = total;
  for (const HolderRow& row : use.rows | std::views::take(kMaxHolderRows)) {
    if (Share(row.bytes, total) < kMinShareOfHolderRow) break;
    rest -= row.bytes;
    section.table.rows.push_back(
        {FormatBytes(row.bytes), FormatPercent(Share(row.bytes, total)),
         std::string(HolderKindName(row.kind)), row.blocks > 0 ? FormatCount(row.blocks) : "",
         row.line != nullptr ? view.timeline.Place(*row.line) : "",
         row.line != nullptr ? Shorten(row.line->source(), kLongestHolderCell) : ""});
  }
  if (Share(rest, total) >= kMinShareOfHolderRow)
    section.table.rows.push_back(
        {FormatBytes(rest), FormatPercent(Share(rest, total)), "all else", "", "", ""});
  return section;
}

Section PeakSection(const RankView& view, const MemoryUse& use) {
  return HoldersSection(view, use, "Memory of " + WhereIs(use) + " at its peak",
                        absl::StrFormat("%s%s, by step %s", UseOfLimit(use), use.device ? " in tensors" : "",
                                        FormatCount(use.table->step)));
}

Section FailureSection(const RankView& view, const MemoryUse& use) {
  const pb::Memory::Failure& failure = use.table->record.failure();
  const pb::Frame* const place = view.stacks().LineToBlame(failure.stack());
  const uint64_t count = view.rank.holders.Find(use.device)->failures;
  return HoldersSection(
      view, use, "Memory of " + WhereIs(use) + " when a request failed",
      absl::StrFormat("%s could not be allocated in step %s%s%s", FormatBytes(failure.bytes()),
                      FormatCount(use.table->step),
                      place != nullptr ? ", at " + view.timeline.Place(*place) : "",
                      count > 1 ? "; this is the last of " + FormatCount(count, "failure") : ""));
}

Section ActivationsSection(const MemoryUse& use) {
  Section section{"Activations by module", {}, {{{"size"}, {"share"}, {"module", Table::kCode}}}};
  const uint64_t total = use.kinds[HolderKind::kActivations];
  if (Share(total, use.kinds.Total()) < kMinShareOfHolderRow) return section;
  const std::vector<ModuleBytes> modules = ActivationsByModule(use);
  for (const ModuleBytes& module : modules | std::views::take(kMaxRowsOfActivations)) {
    section.table.rows.push_back({FormatBytes(module.bytes), FormatPercent(Share(module.bytes, total)),
                                  Shorten(module.name, kLongestHolderCell)});
  }
  return section;
}

}  // namespace

std::vector<Section> MemorySections(const RankView& view) {
  std::vector<Section> sections;
  const std::vector<MemoryUse> peaks = MemoryPeaks(view);
  for (const MemoryUse& peak : peaks) {
    const bool is_main = &peak == &peaks.front();
    if (peak.table == nullptr || (peak.device && sections.size() >= kMaxDevicesInSections)) continue;
    const std::optional<MemoryUse> failure = MemoryAtFailure(view, peak.device);
    // Beside a GPU, the host's tensors are seldom worth a table.
    constexpr double kMinShareOfHostTensors = 0.5;
    if (!is_main && !peak.device && !failure &&
        Share(peak.TensorBytes(), peak.UsedBytes()) < kMinShareOfHostTensors)
      continue;
    const bool fails_at_peak =
        failure && Share(failure->TensorBytes(), peak.TensorBytes()) >= kMinShareThatIsPeak;
    if (failure) sections.push_back(FailureSection(view, *failure));
    if (!fails_at_peak) sections.push_back(PeakSection(view, peak));
    if (is_main) sections.push_back(ActivationsSection(peak));
  }
  return sections;
}

}  // namespace stallwatch
