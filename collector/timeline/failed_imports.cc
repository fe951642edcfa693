#include "collector/timeline/failed_imports.h"

#include <absl/strings/match.h>

namespace stallwatch {

const pb::FailedImport* ImportBehind(const Timeline& timeline, const Rank& rank) {
  const pb::Exception& exception = *rank.exception;
  const bool uses_none = absl::StrContains(exception.message(), "'NoneType' object");
  const std::span<const uint32_t> frames = timeline.stacks().FrameIndexes(exception.stack());
  if ((exception.type() != "NameError" && !uses_none) || frames.empty()) return nullptr;
  const pb::Frame& raising = timeline.stacks().FrameAt(frames.front());
  const pb::FailedImport* best = nullptr;
  for (const pb::FailedImport& failed : rank.failed_imports) {
    if (failed.place().file() != raising.file()) continue;
    // The name that is missing is in the statement that should have defined it.
    const size_t quote = exception.message().find('\'') + 1;
    const std::string name = exception.message().substr(quote, exception.message().find('\'', quote) - quote);
    if (!uses_none && absl::StrContains(failed.place().source(), name)) return &failed;
    const bool hides_names = failed.place().source().find_first_of("*(\\") != std::string::npos;
    if (uses_none ? absl::StrContains(raising.source(), failed.module()) : hides_names) best = &failed;
  }
  return best;
}

}  // namespace stallwatch
