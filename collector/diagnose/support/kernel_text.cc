#include "collector/diagnose/support/kernel_text.h"

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <vector>

#include "collector/knowledge/kernel_name.h"

namespace stallwatch {

std::string DescribeLastKernels(const Timeline& timeline,
                                const google::protobuf::RepeatedField<uint32_t>& kernels) {
  constexpr size_t kMaxShown = 12;
  struct Entry {
    std::string name;
    bool is_torch;
    int count = 1;
  };
  std::vector<Entry> entries;  // newest first
  for (auto id = kernels.rbegin(); id != kernels.rend(); ++id) {
    const pb::KernelName& kernel = timeline.Kernel(*id);
    Entry entry{ShortKernelName(kernel.name()), kernel.library().find("/libtorch") != std::string::npos};
    const auto same = std::ranges::find(entries, entry.name, &Entry::name);
    if (same != entries.end()) {
      ++same->count;
    } else {
      entries.push_back(std::move(entry));
    }
  }
  // An extension's kernel is likelier to be at fault than PyTorch's own, so PyTorch's are left out first,
  // from the oldest on.
  const size_t all = entries.size();
  for (size_t end = all; end > 0 && entries.size() > kMaxShown; --end) {
    if (entries[end - 1].is_torch) entries.erase(entries.begin() + (end - 1));
  }
  entries.resize(std::min(entries.size(), kMaxShown));
  const std::string list =
      absl::StrJoin(entries.rbegin(), entries.rend(), ", ", [](std::string* text, const Entry& each) {
        *text += each.count > 1 ? absl::StrFormat("%s (%d times)", each.name, each.count) : each.name;
      });
  return all > entries.size() ? absl::StrFormat("%s, and %d others", list, all - entries.size()) : list;
}

}  // namespace stallwatch
