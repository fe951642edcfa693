#include "collector/render/memory_text.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "collector/base/text.h"

namespace stallwatch {

std::string DeviceName(MemoryDevice device) { return device ? absl::StrCat("cuda:", *device) : "cpu"; }

std::string UseOfLimit(const MemoryUse& use) {
  return FormatBytes(use.UsedBytes()) + (use.limit_bytes ? " of " + FormatBytes(*use.limit_bytes) : "");
}

LedgerLine MemoryLine(const RankView& view) {
  const std::vector<MemoryUse> peaks = MemoryPeaks(view);
  if (peaks.empty()) return {};
  const MemoryUse& use = peaks.front();
  if (!use.device) {
    const std::string kinds = use.table != nullptr ? ": " + DescribeKinds(use.kinds, use.kinds.Total()) : "";
    return {"memory",
            absl::StrCat(UseOfLimit(use), view.rank.UsesGpu() ? " on the host" : "", " at the peak", kinds)};
  }
  KindBytes tensors;
  KindBytes others;
  for (const HolderRow& row : use.rows) (IsOfTensors(row.kind) ? tensors : others)[row.kind] += row.bytes;
  // What lies beside the tensors is of interest only where it takes a notable part of the GPU.
  const std::string beside = DescribeKinds(others, use.limit_bytes.value_or(use.kinds.Total()));
  return {"memory",
          absl::StrCat(UseOfLimit(use), " in tensors at the peak: ", DescribeKinds(tensors, tensors.Total()),
                       beside.empty() ? "" : "; beside them, ", beside)};
}

const Rank& FullestRank(const Timeline& timeline, const std::vector<const Rank*>& ranks) {
  return *std::ranges::max(ranks, {}, [&](const Rank* rank) {
    const std::vector<MemoryUse> peaks = MemoryPeaks({timeline, *rank});
    return peaks.empty() ? 0 : Share(peaks.front().UsedBytes(), peaks.front().limit_bytes.value_or(0));
  });
}

}  // namespace stallwatch
