#include "shim/hooks/torch/dispatch_keys.h"

#include <bit>
#include <string_view>

#include "shim/core/real_symbol.h"
#include "shim/core/thread.h"

namespace stallwatch::shim {
namespace {

// Mirrors c10::impl::PODLocalDispatchKeySet. Each word holds its difference from the default set.
struct LocalDispatchKeys {
  uint64_t included;
  uint64_t excluded;
};

// The keys that stand for a functionality come first, and no version has more than this many.
constexpr uint16_t kMaxFunctionalityKeys = 64;

constinit uint64_t in_operator_bit = 0;
constinit uint64_t inference_mode_bit = 0;
STALLWATCH_THREAD_LOCAL uint64_t own_excluded_keys = 0;

// For a thread-local variable, the loader gives the address of the calling thread's copy.
LocalDispatchKeys* FindOwnKeys() {
  return static_cast<LocalDispatchKeys*>(FindRealSymbol("_ZN3c104impl26raw_local_dispatch_key_setE"));
}

// Excludes the key for a moment, and returns the bit that this sets. Returns 0 unless exactly one changes.
uint64_t FindBitOf(std::string_view name, LocalDispatchKeys& keys) {
  const char* (*name_of)(uint16_t) = nullptr;
  void (*set_excluded)(uint16_t, bool) = nullptr;
  if (!FindRealFunction("_ZN3c108toStringENS_11DispatchKeyE", name_of) ||
      !FindRealFunction("_ZN3c104impl29tls_set_dispatch_key_excludedENS_11DispatchKeyEb", set_excluded))
    return 0;
  for (uint16_t key = 1; key < kMaxFunctionalityKeys; ++key) {
    if (name != name_of(key)) continue;
    const LocalDispatchKeys before = keys;
    set_excluded(key, true);
    const uint64_t changed = keys.excluded ^ before.excluded;
    keys = before;
    return std::has_single_bit(changed) ? changed : 0;
  }
  return 0;
}

STALLWATCH_COLD void PublishOwnKeys() {
  if (in_operator_bit == 0) return;
  if (own_excluded_keys == 0) own_excluded_keys = reinterpret_cast<uint64_t>(&FindOwnKeys()->excluded);
  shared_process->in_operator_bit.store(in_operator_bit, std::memory_order_relaxed);
  shared_process->inference_mode_bit.store(inference_mode_bit, std::memory_order_relaxed);
  // This release pairs with the acquire in the collector's Sampler.
  this_thread.shared->dispatch_keys.store(own_excluded_keys, std::memory_order_release);
}

}  // namespace

bool FindDispatchKeyBits() {
  LocalDispatchKeys* const keys = FindOwnKeys();
  if (keys == nullptr) return false;
  inference_mode_bit = FindBitOf("AutogradOther", *keys);
  in_operator_bit = inference_mode_bit != 0 ? FindBitOf("ADInplaceOrView", *keys) : 0;
  return in_operator_bit != 0;
}

STALLWATCH_HOT void PublishDispatchKeys() {
  // The slot may have been another thread's, and a forked child's shared memory starts empty.
  const uint64_t published = this_thread.shared->dispatch_keys.load(std::memory_order_relaxed);
  if (published != own_excluded_keys || published == 0) PublishOwnKeys();
}

}  // namespace stallwatch::shim
