#include "collector/diagnose/support/cut_off.h"

#include <absl/strings/str_format.h>

#include "collector/base/text.h"
#include "collector/diagnose/catalog.h"
#include "collector/diagnose/support/lack_of_memory.h"
#include "collector/timeline/lines.h"

namespace stallwatch {

std::optional<Finding> ExplainCutOff(const Timeline& timeline) {
  const auto used = [](const Rank* rank) { return rank->holders.host_latest().used_bytes(); };
  std::vector<const Rank*> ranks = timeline.CurrentRanks();
  std::erase_if(ranks, [](const Rank* rank) { return rank->exit || !rank->holders.HostWasRunningOut(); });
  if (ranks.empty()) return std::nullopt;
  const Rank& rank = *std::ranges::max(ranks, {}, used);
  const HostMemory& host = rank.holders.host_latest();
  Finding finding{.id = catalog::kProcessDied.id,
                  .kind = Finding::Kind::kEvent,
                  .severity = Severity::kError,
                  .ranks = {rank.number()},
                  .first_step = rank.current_step(),
                  .last_step = rank.current_step(),
                  .message = "the job and its collector were most likely killed for lack of memory",
                  .location = PlaceOf(timeline.stacks(), rank.pulse.stack()),
                  .notes = {absl::StrFormat("the trace stops without an ending, with %s left before %s limit",
                                            FormatBytes(host.room_bytes), host.whose_limit)},
                  .help = "use fewer workers or a smaller batch, or ask for more memory",
                  .attempt = rank.info.attempt()};
  const RankView view{timeline, rank};
  if (const std::optional<MemoryUse> use = LatestMemory(view, std::nullopt))
    ExplainLackOfMemory(finding, view, *use);
  return finding;
}

}  // namespace stallwatch
