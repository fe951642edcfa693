#include "collector/render/html/flame_graph.h"

#include <absl/container/flat_hash_set.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <ranges>

#include "collector/base/text.h"
#include "collector/render/document.h"

namespace stallwatch {
namespace {

// These two limits bound the size of a graph, however many stacks the run has and however long their lines.
constexpr size_t kMaxBoxes = 2000;
constexpr size_t kMaxBoxTextBytes = 160;
// Browsers stop nesting at 512 elements.
constexpr size_t kMaxDepth = 100;

// Returns whether the frame is one of the wrappers of PyTorch or of the import system. Each call of a module
// adds up to three, which would bury the user's own frames.
bool IsWrapperFrame(const pb::Frame& frame) {
  const std::string& function = frame.function();
  return (frame.file().ends_with("/torch/nn/modules/module.py") &&
          (function.ends_with("_call_impl") || function == "inner")) ||
         frame.file().ends_with("/torch/utils/_contextlib.py") || IsImportSystem(frame.file());
}

// A zoom shows boxes that whole percents would all round to 0.
std::string FormatBoxShare(double share) {
  if (share >= 0.0095) return FormatPercent(share);
  return share >= 0.0001 ? absl::StrFormat("%.2f%%", 100 * share) : "under 0.01%";
}

}  // namespace

struct FlameGraph::Drawing {
  std::string_view name;
  absl::flat_hash_set<const Box*> chosen;
  bool leaves_some_out = false;
  std::string html;
};

FlameGraph::Box& FlameGraph::AddFrames(uint64_t stack, uint64_t ns) {
  Box* box = &root_;
  box->ns += ns;
  size_t depth = 0;
  for (const uint32_t index : timeline_.stacks().FrameIndexes(stack) | std::views::reverse) {
    if (IsWrapperFrame(timeline_.stacks().FrameAt(index))) continue;
    if (depth == kMaxDepth) break;
    ++depth;
    box = &box->callees[index];
    box->ns += ns;
  }
  return *box;
}

void FlameGraph::AddStack(uint64_t stack, uint64_t ns) {
  if (ns > 0) AddFrames(stack, ns);
}

void FlameGraph::AddNodes(const pb::NodeProfile::Group& group) {
  if (group.duration_ns() == 0) return;
  Box& box = AddFrames(group.stack(), group.duration_ns()).nodes[group.name()];
  box.ns += group.duration_ns();
  box.node_count += group.count();
}

std::vector<FlameGraph::Child> FlameGraph::WidestFirst(const Box& box) const {
  std::vector<Child> children;
  children.reserve(box.callees.size() + box.nodes.size());
  for (const auto& [index, callee] : box.callees)
    children.push_back({&callee, &timeline_.stacks().FrameAt(index), ""});
  for (const auto& [type, nodes] : box.nodes) children.push_back({&nodes, nullptr, type});
  std::ranges::stable_sort(children, std::greater(), [](const Child& child) { return child.box->ns; });
  return children;
}

// Chooses the widest boxes. A box becomes a candidate only once its caller is chosen, so none is left without
// one. A multimap keeps equal widths in the order of insertion, which makes the choice repeatable.
void FlameGraph::ChooseBoxes(Drawing& drawing) const {
  std::multimap<uint64_t, const Box*, std::greater<>> candidates = {{root_.ns, &root_}};
  while (!candidates.empty() && drawing.chosen.size() < kMaxBoxes) {
    const Box* box = candidates.begin()->second;
    candidates.erase(candidates.begin());
    drawing.chosen.insert(box);
    for (const Child& child : WidestFirst(*box)) candidates.emplace(child.box->ns, child.box);
  }
  drawing.leaves_some_out = !candidates.empty();
}

std::string FlameGraph::ButtonFor(const Child& child, std::string_view name) const {
  constexpr const char* kOwners[] = {"user", "library", "torch", "python"};
  const auto text = [](std::string_view raw) { return EscapeHtml(Shorten(raw, kMaxBoxTextBytes)); };
  const char* css_class = "node";
  std::string title, detail;
  if (child.frame != nullptr) {
    css_class = kOwners[static_cast<int>(timeline_.stacks().OwnerOf(*child.frame))];
    title = text(child.frame->function()) + "  " + text(timeline_.Place(*child.frame));
    detail = text(child.frame->source());
  } else {
    title = text(child.node_type);
    detail = FormatCount(child.box->node_count, "node") + ", " + FormatFineDuration(Seconds(child.box->ns));
  }
  return absl::StrFormat(
      R"(<label class=%s title="%s: %s&#10;%s"><input type=radio name=%s>%s <code>%s</code></label>)",
      css_class, FormatBoxShare(Share(child.box->ns, root_.ns)), title, detail, name, title, detail);
}

void FlameGraph::DrawChildren(const Box& parent, Drawing& drawing) const {
  for (const Child& child : WidestFirst(parent)) {
    if (!drawing.chosen.contains(child.box)) continue;
    absl::StrAppendFormat(&drawing.html, R"(<div style="width:%.3f%%">%s)",
                          100 * Share(child.box->ns, parent.ns), ButtonFor(child, drawing.name));
    DrawChildren(*child.box, drawing);
    drawing.html += "</div>";
  }
}

std::string FlameGraph::Html(std::string_view name) const {
  if (root_.callees.empty() && root_.nodes.empty()) return "";
  Drawing drawing{.name = name};
  ChooseBoxes(drawing);
  drawing.html = absl::StrFormat(
      "<div class=flame><label class=all><input type=radio name=%s checked>all<small>  click here to zoom "
      "out</small></label>",
      name);
  DrawChildren(root_, drawing);
  drawing.html += "</div>";
  if (drawing.leaves_some_out)
    drawing.html += "<p class=keys>only the " + FormatCount(kMaxBoxes) + " widest frames are drawn</p>";
  return drawing.html;
}

}  // namespace stallwatch
