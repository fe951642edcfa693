#include "shim/hooks/nvtx/phase_ranges.h"

#include <nvtx3/nvToolsExt.h>

#include <iterator>

#include "shim/core/thread.h"

namespace stallwatch::shim {
namespace {

constinit bool has_tool = false;
constinit nvtxDomainHandle_t domain = nullptr;
constinit wire::Phase shown = wire::Phase::kOther;  // which has no range
constinit nvtxRangeId_t range = 0;

}  // namespace

void ShowPhasesToNvtxTool() {
  domain = nvtxDomainCreateA("stallwatch");
  has_tool = true;
  follows_gpu = true;
}

// Not push and pop, because the stepping thread can change.
void ShowPhaseInNsight(wire::Phase phase) {
  if (!has_tool || phase == shown) return;
  if (shown != wire::Phase::kOther) nvtxDomainRangeEnd(domain, range);
  shown = phase;
  if (phase == wire::Phase::kOther) return;
  constexpr const char* kNames[] = {"other", "data", "forward", "backward", "optimizer", "eval", "compile"};
  static_assert(std::size(kNames) == static_cast<size_t>(wire::Phase::kCount));
  nvtxEventAttributes_t attributes{.version = NVTX_VERSION, .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE};
  attributes.messageType = NVTX_MESSAGE_TYPE_ASCII;
  attributes.message.ascii = kNames[static_cast<size_t>(phase)];
  range = nvtxDomainRangeStartEx(domain, &attributes);
}

}  // namespace stallwatch::shim
