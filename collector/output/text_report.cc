#include "collector/output/text_report.h"

#include <absl/strings/str_format.h>

#include "collector/common/text.h"
#include "collector/detect/lines.h"
#include "collector/output/summary.h"

namespace stallwatch {

std::string TextReport(const Timeline& timeline, const std::vector<Finding>& findings,
                       const std::vector<std::string>& shortfalls, Colour colour) {
  const std::vector<const Rank*> ranks = RanksToReport(timeline.ranks(), findings);
  std::string text = absl::StrFormat("Verdict: %s\n", Verdict(ranks, findings));
  for (const Finding& finding : findings) text += "\n" + FindingText(timeline, finding, colour);
  for (const Rank* rank : ranks) {
    const Stretch& steady = rank->history.steady();
    absl::StrAppendFormat(&text, "\nRank %d: %s\n", rank->number(),
                          FormatCount(rank->history.whole().steps, "step"));
    std::vector<std::string> lines = EndingLines(timeline, *rank);
    lines.push_back(SplitText(steady.phase_ns, steady.steps));
    lines.push_back(AsidesText(*rank));
    lines.push_back(
        Printable(DescribeShares(timeline, TopLines(timeline.stacks(), steady, IsTrainingSample))));
    for (const std::string& line : lines) text += line.empty() ? "" : "  " + line + "\n";
  }
  for (const auto& list : {shortfalls, BlindSpots(timeline)}) {
    for (const std::string& spot : list) text += "Not seen: " + Printable(spot) + "\n";
  }
  return text;
}

}  // namespace stallwatch
