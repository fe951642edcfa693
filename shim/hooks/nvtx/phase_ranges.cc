#include "shim/hooks/nvtx/phase_ranges.h"

#include <nvtx3/nvToolsExt.h>

#include <string_view>

#include "shim/core/thread.h"

namespace stallwatch::shim {
namespace {

constinit bool has_tool = false;
constinit nvtxDomainHandle_t domain = nullptr;
constinit std::string_view shown_name;  // This is empty while no range is open.
constinit nvtxRangeId_t range = 0;

// Guesses the name of a range from the stepping thread's boundaries so far.
class RangeNamer {
 public:
  void AddBoundary(wire::Event event, uint32_t flags) {
    using enum wire::Event;
    if (event == kForward || event == kCompiledBegin) has_marked_forward_ = true;
    if (event == kBackwardBegin) forward_is_unmarked_ = !has_marked_forward_;
    if (event == kBackwardEnd && (flags & wire::kCreatesGraph) == 0) {
      has_marked_forward_ = false;
      update_due_ = (flags & wire::kHasOptimizer) != 0;
    }
    if (event == kOptimizerEnd || event == kZeroGradEnd || event == kDataBegin) update_due_ = false;
  }

  // Returns a string literal, which is empty for time that gets no range.
  std::string_view NameAfter(wire::Event event, uint32_t flags) const {
    if ((flags & wire::kInData) != 0) return "data";
    if ((flags & wire::kInBackward) != 0) return "backward";
    if (event == wire::Event::kForward) return "forward";
    if (event == wire::Event::kForwardNoGrad) return "eval";
    if ((flags & (wire::kInOptimizer | wire::kInZeroGrad)) != 0) return "optimizer";
    if ((flags & wire::kInCompiled) != 0 || event == wire::Event::kCompiledEnd) {
      return update_due_ ? "optimizer" : "forward";
    }
    return forward_is_unmarked_ && !update_due_ ? "forward" : "";
  }

 private:
  bool has_marked_forward_ = false;   // A module or compiled code has run since the last backward pass.
  bool forward_is_unmarked_ = false;  // Neither of them ran before the last backward pass.
  bool update_due_ = false;           // There are gradients that no optimizer has used yet.
};

STALLWATCH_THREAD_LOCAL RangeNamer range_namer;

}  // namespace

void ShowPhasesToNvtxTool() {
  domain = nvtxDomainCreateA("stallwatch");
  has_tool = true;
  follows_gpu = true;
}

// Ranges are started and ended, not pushed and popped, because the stepping thread can change.
STALLWATCH_HOT void ShowPhaseInNsight(wire::Event event, uint32_t flags) {
  if (!has_tool) [[likely]] {
    return;
  }
  range_namer.AddBoundary(event, flags);
  const std::string_view name = range_namer.NameAfter(event, flags);
  if (name == shown_name) return;
  if (!shown_name.empty()) nvtxDomainRangeEnd(domain, range);
  shown_name = name;
  if (name.empty()) return;
  nvtxEventAttributes_t attributes{.version = NVTX_VERSION, .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE};
  attributes.messageType = NVTX_MESSAGE_TYPE_ASCII;
  attributes.message.ascii = name.data();  // NOLINT(bugprone-suspicious-stringview-data-usage): a literal
  range = nvtxDomainRangeStartEx(domain, &attributes);
}

}  // namespace stallwatch::shim
