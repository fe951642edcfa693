#include "shim/hooks/cupti/api.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "shim/core/export.h"
#include "shim/core/real_symbol.h"
#include "shim/core/routes.h"
#include "shim/hooks/cupti/timing.h"

namespace stallwatch::shim {

constinit CuptiApi cupti;

namespace {

// All functions come from the library that holds `anchor`, since two copies share no state.
bool LoadCopy(const void* anchor, const char* version) {
  if (anchor == nullptr) return false;
#define STALLWATCH_LOAD(name)                                                                    \
  cupti.name = reinterpret_cast<decltype(cupti.name)>(FindSymbolBeside(anchor, #name, version)); \
  if (cupti.name == nullptr) return false;
  STALLWATCH_CUPTI_FUNCTIONS(STALLWATCH_LOAD)
#undef STALLWATCH_LOAD
  cupti.cuda_major = static_cast<int>(std::strtol(version + std::strlen("libcupti.so."), nullptr, 10));
  return true;
}

// The shim does not wrap this function, so a search for it finds only copies of CUPTI.
constexpr const char* kAnchor = "cuptiActivityFlushAll";

// Only the copy that PyTorch's profiler calls is sure to match its CUDA, and can be handed over to it. As in
// the loader's search, a global copy comes before the one that PyTorch depends on.
bool LoadCopyOfPyTorch(const char* version) {
  const void* const in_pytorch = FindRealSymbol("_ZN2at15sequence_number4peekEv");
  const void* const needed = FindSymbolBeside(in_pytorch, kAnchor, version);
  if (needed == nullptr) return false;
  const void* const global = FindGlobalSymbol(kAnchor, version);
  return LoadCopy(global != nullptr ? global : needed, version);
}

bool LoadAnyCopy(const char* version) { return LoadCopy(FindRealSymbol(kAnchor, version), version); }

}  // namespace

bool LoadCuptiApi() {
  constexpr const char* kVersions[] = {"libcupti.so.13", "libcupti.so.12", "libcupti.so.11.8",
                                       "libcupti.so.11.7"};
  return std::ranges::any_of(kVersions, LoadCopyOfPyTorch) || std::ranges::any_of(kVersions, LoadAnyCopy);
}

bool CanSwitchOffSafely() {
  constexpr uint32_t kFirstSafeVersion = 130001;
  uint32_t version = 0;
  return cupti.cuptiGetVersion(&version) == CUPTI_SUCCESS && version >= kFirstSafeVersion;
}

// CUPTI serves one client. These are the calls by which another begins, or ends it for everyone.
// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are parameter lists.
#define STALLWATCH_FOR_VERSION(tag, version, name, parameters, arguments)              \
  extern "C" STALLWATCH_EXPORT CUptiResult stallwatch_cupti##tag##_##name parameters { \
    static constinit RoutedFunction<CUptiResult parameters> real;                      \
    auto* const function = real.Get(#name, version);                                   \
    if (function == nullptr) return CUPTI_ERROR_NOT_INITIALIZED;                       \
    GiveUpCupti();                                                                     \
    return function arguments;                                                         \
  }                                                                                    \
  asm(".symver stallwatch_cupti" #tag "_" #name ", " #name "@" version);

#define STALLWATCH_GIVE_WAY(...)                               \
  STALLWATCH_FOR_VERSION(117, "libcupti.so.11.7", __VA_ARGS__) \
  STALLWATCH_FOR_VERSION(118, "libcupti.so.11.8", __VA_ARGS__) \
  STALLWATCH_FOR_VERSION(12, "libcupti.so.12", __VA_ARGS__)    \
  STALLWATCH_FOR_VERSION(13, "libcupti.so.13", __VA_ARGS__)
// NOLINTEND(bugprone-macro-parentheses)

// clang-format off
STALLWATCH_GIVE_WAY(cuptiSubscribe, (void* s, void* c, void* d), (s, c, d))
STALLWATCH_GIVE_WAY(cuptiSubscribe_v2, (void* s, void* c, void* d, void* p), (s, c, d, p))
STALLWATCH_GIVE_WAY(cuptiActivityRegisterCallbacks, (void* r, void* c), (r, c))
STALLWATCH_GIVE_WAY(cuptiActivityRegisterTimestampCallback, (void* c), (c))
STALLWATCH_GIVE_WAY(cuptiFinalize, (), ())
// clang-format on

}  // namespace stallwatch::shim
