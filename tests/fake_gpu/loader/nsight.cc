// An NVTX tool, as Nsight is. It prints each range that a library starts in a domain, and each that is
// pushed.
#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>

#include <atomic>
#include <cstdio>
#include <cstring>

namespace {

nvtxDomainHandle_t CreateDomain(const char* name) {
  return reinterpret_cast<nvtxDomainHandle_t>(strdup(name));
}

nvtxRangeId_t Start(nvtxDomainHandle_t domain, const nvtxEventAttributes_t* attributes) {
  static std::atomic<nvtxRangeId_t> last = 0;
  std::fprintf(stderr, "nsight: start %s:%s\n", reinterpret_cast<const char*>(domain),
               attributes->message.ascii);
  return ++last;
}

void End(nvtxDomainHandle_t domain, nvtxRangeId_t) {
  std::fprintf(stderr, "nsight: end %s\n", reinterpret_cast<const char*>(domain));
}

int Push(const char* name) {
  std::fprintf(stderr, "nsight: push %s\n", name);
  return 0;
}

}  // namespace

extern "C" int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_table) {
  const auto* callbacks = static_cast<const NvtxExportTableCallbacks*>(get_table(NVTX_ETID_CALLBACKS));
  const auto install = [&](NvtxCallbackModule module, unsigned id, auto* function) {
    NvtxFunctionTable table = nullptr;
    unsigned size = 0;
    callbacks->GetModuleFunctionTable(module, &table, &size);
    *table[id] = reinterpret_cast<NvtxFunctionPointer>(function);
  };
  install(NVTX_CB_MODULE_CORE, NVTX_CBID_CORE_RangePushA, Push);
  install(NVTX_CB_MODULE_CORE2, NVTX_CBID_CORE2_DomainCreateA, CreateDomain);
  install(NVTX_CB_MODULE_CORE2, NVTX_CBID_CORE2_DomainRangeStartEx, Start);
  install(NVTX_CB_MODULE_CORE2, NVTX_CBID_CORE2_DomainRangeEnd, End);
  return 1;
}
