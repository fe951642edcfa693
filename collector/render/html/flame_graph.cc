#include "collector/render/html/flame_graph.h"

#include <absl/strings/str_format.h>

#include <algorithm>
#include <map>
#include <ranges>

#include "collector/base/text.h"
#include "collector/render/document.h"

namespace stallwatch {
namespace {

// A narrower box could not be pointed at.
constexpr double kMinShareOfBox = 0.004;
// Browsers stop nesting at 512 elements.
constexpr size_t kMaxDepth = 100;

struct Box {
  uint64_t ns = 0;
  // The key is the frame's index.
  std::map<uint32_t, Box> callees;
};

// Returns whether the frame is one of the wrappers of PyTorch or of the import system. Each call of a module
// adds up to three, which would bury the user's own frames.
bool IsWrapperFrame(const pb::Frame& frame) {
  const std::string& function = frame.function();
  return (frame.file().ends_with("/torch/nn/modules/module.py") &&
          (function.ends_with("_call_impl") || function == "inner")) ||
         frame.file().ends_with("/torch/utils/_contextlib.py") ||
         frame.file().starts_with("<frozen importlib");
}

void AddCallees(std::string& html, const Timeline& timeline, const Box& caller, uint64_t total_ns) {
  std::vector<std::pair<uint32_t, const Box*>> callees;
  for (const auto& [index, box] : caller.callees) {
    if (Share(box.ns, total_ns) >= kMinShareOfBox) callees.emplace_back(index, &box);
  }
  std::ranges::stable_sort(callees, std::greater(), [](const auto& callee) { return callee.second->ns; });
  for (const auto& [index, box] : callees) {
    constexpr const char* kOwners[] = {"user", "library", "torch", "python"};
    const pb::Frame& frame = timeline.stacks().FrameAt(index);
    const std::string name = EscapeHtml(frame.function() + "  " + timeline.Place(frame));
    const std::string source = EscapeHtml(frame.source());
    absl::StrAppendFormat(
        &html, R"(<div style="width:%.2f%%"><span class=%s title="%s: %s&#10;%s">%s <code>%s</code></span>)",
        100 * Share(box->ns, caller.ns), kOwners[static_cast<int>(timeline.stacks().OwnerOf(frame))],
        FormatPercent(Share(box->ns, total_ns)), name, source, name, source);
    AddCallees(html, timeline, *box, total_ns);
    html += "</div>";
  }
}

}  // namespace

std::string FlameGraph(const Timeline& timeline, const StepAggregate& aggregate,
                       absl::FunctionRef<bool(const SampleKey&)> keep) {
  Box root;
  for (const auto& [key, weight] : aggregate.samples) {
    const std::span<const uint32_t> frames = timeline.stacks().FrameIndexes(key.stack);
    if (!keep(key) || frames.empty()) continue;
    Box* box = &root;
    root.ns += weight.ns;
    size_t depth = 0;
    for (const uint32_t index : frames | std::views::reverse) {
      if (IsWrapperFrame(timeline.stacks().FrameAt(index))) continue;
      if (depth == kMaxDepth) break;
      ++depth;
      box = &box->callees[index];
      box->ns += weight.ns;
    }
  }
  std::string boxes;
  AddCallees(boxes, timeline, root, root.ns);
  return boxes.empty() ? "" : "<div class=flame>" + boxes + "</div>";
}

}  // namespace stallwatch
