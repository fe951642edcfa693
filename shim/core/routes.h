// Sends each call of a wrapper on to the copy of the wrapped library that the caller would reach without us.
//
// A process can hold several copies of CUDA's runtime, CUPTI, NCCL or Gloo, since wheels bundle them under
// names of their own. Each copy has its own kernels, errors and handles, but the loader binds the callers of
// all of them to the one wrapper. The return address cannot tell those callers apart, because a tail call
// leaves none. So a wrapper's own address stands for the first copy that was needed, and a library that needs
// another is given another entry to the same wrapper as it loads (see library_load.cc).
#pragma once

#include <atomic>
#include <cstdint>

#include "shim/core/thread.h"

namespace stallwatch::shim {

// The address through which a call passes the wrapper and then reaches `target`. `symbol` is the wrapper's
// index among the shim's exports. The caller must hold the loader's lock.
void* EntryFor(uint32_t symbol, void* wrapper, void* target);

// Returns the function that calls to the wrapper's own address go on to, or null if no library defines it.
// Keeps errno.
void* FindFirstTarget(const char* name, const char* version);

// This is RealFunction for a library of which there can be several copies. A wrapper must call Get exactly
// once, before it calls anything else that is wrapped, and MayBeRouted in library_load.cc must know its name.
template <typename Function>
class RoutedFunction {
 public:
  Function* Get(const char* name, const char* version = nullptr) {
    // An entry other than the wrapper's own address has left its target here.
    if (void* const target = this_thread.routed_target; target != nullptr) [[unlikely]] {
      this_thread.routed_target = nullptr;
      return reinterpret_cast<Function*>(target);
    }
    void* target = first_target_.load(std::memory_order_relaxed);
    if (target == nullptr) [[unlikely]] {
      target = FindFirstTarget(name, version);
      first_target_.store(target, std::memory_order_relaxed);
    }
    return reinterpret_cast<Function*>(target);
  }

 private:
  // With nothing else in it, this lies among the small variables that every hook reads anyway.
  std::atomic<void*> first_target_{nullptr};
};

}  // namespace stallwatch::shim
