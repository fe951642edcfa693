// Finds the definitions that the shim's wrappers hide, and other functions in the job's libraries. Python
// loads most libraries with RTLD_LOCAL, where `dlsym(RTLD_NEXT)` does not look.
#pragma once

#include <atomic>
#include <cstdint>

namespace stallwatch::shim {

// Searches every loaded library but this one, also those that Python loaded with RTLD_LOCAL.
// `version` may be null. Returns null if there is no such symbol. Keeps errno.
void* FindRealSymbol(const char* name, const char* version = nullptr);

// Searches only the libraries that follow this one in the global scope. Returns null if that fails.
void* FindGlobalSymbol(const char* name, const char* version = nullptr);

// Searches the library that holds `address` and its dependencies, and keeps them loaded. Returns null if that
// fails. Keeps errno.
void* FindSymbolBeside(const void* address, const char* name, const char* version = nullptr);

template <typename Function>
bool FindRealFunction(const char* name, Function*& function) {
  function = reinterpret_cast<Function*>(FindRealSymbol(name));
  return function != nullptr;
}

// A hidden function, which is looked up on first use, because a wrapper can run before any constructor or
// before the function's library is loaded.
template <typename Function>
class RealFunction {
 public:
  constexpr explicit RealFunction(const char* name, const char* version = nullptr)
      : name_(name), version_(version) {}

  Function* Get() {
    void* address = address_.load(std::memory_order_relaxed);
    if (address == nullptr) [[unlikely]] {
      address = FindRealSymbol(name_, version_);
      address_.store(address, std::memory_order_relaxed);
    }
    return reinterpret_cast<Function*>(address);
  }

 private:
  const char* name_;
  const char* version_;
  std::atomic<void*> address_{nullptr};
};

struct Segment {
  bool Contains(const void* address) const { return reinterpret_cast<uintptr_t>(address) - begin < size; }

  uintptr_t begin = 0;
  uintptr_t size = 0;  // This is 0 if the address is in no library.
  bool read_only = false;
};

// The loaded segment that holds `address`.
Segment FindSegment(const void* address);

}  // namespace stallwatch::shim
