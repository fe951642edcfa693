// Binds each library, as it loads, to the copies of the wrapped libraries that it would get without the shim.
//
// The `_init` of every library calls `__gmon_start__` if anything defines it. That is after the library has
// been relocated and before its constructors, which is where CUDA code registers its kernels. The global
// scope is then still as the loader searched it, and `dlopen` holds the loader's lock. So this can repeat the
// loader's search, leaving out the shim: first the global scope, and then the library that `dlopen` was asked
// for and its dependencies, breadth first. With one copy of each library, only the reference that
// IsNotWorthWatching names is written.
#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "shim/core/loaded_library.h"
#include "shim/core/real_symbol.h"
#include "shim/core/routes.h"

namespace stallwatch::shim {
namespace {

// The libraries that load with the program share one scope, so they all get the same copies.
constinit bool program_has_loaded = false;
[[gnu::constructor]] void NoteProgramHasLoaded() { program_has_loaded = true; }

// Whether a wrapper of this name would use RoutedFunction. The test must be cheap, since it sees every symbol
// that any library imports.
bool MayBeRouted(const char* name) {
  const auto starts_with = [&](const auto& prefix) {
    return name[0] == prefix[0] && std::strncmp(name, prefix, sizeof(prefix) - 1) == 0;
  };
  return starts_with("cuda") || starts_with("__cuda") || starts_with("cupti") || starts_with("nccl") ||
         starts_with("cublas") || starts_with("cudnn") || starts_with("_ZN4c10d") || starts_with("_ZN4gloo");
}

// PyTorch asks for the last error after every launch, and a wrapper for that takes 0.15% of a launch-bound
// loop. The launch's own wrapper has seen how it went, and when another of PyTorch's calls fails, it asks
// from libc10_cuda.so. What is left is the error of a call that nobody checked, and the job's exception tells
// of that.
bool IsNotWorthWatching(const LoadedLibrary& library, const char* name) {
  return std::strcmp(name, "cudaGetLastError") == 0 && library.IsCalled("libtorch_cuda.so");
}

std::optional<LoadedLibrary> FindDependency(const char* name) {
  return LoadedLibrary::Find([&](const LoadedLibrary& each) { return each.IsCalled(name); });
}

// The library that `dlopen` was asked for when it loaded `library`. No earlier library depends on that one.
LoadedLibrary FindRoot(LoadedLibrary library) {
  for (;;) {
    const auto is_or_needs_it = [&](const LoadedLibrary& each) {
      bool found = each == library;
      each.ForEachDependency(
          [&](const char* name) { found |= library.IsCalled(name) && FindDependency(name) == library; });
      return found;
    };
    const std::optional<LoadedLibrary> first = LoadedLibrary::Find(is_or_needs_it);
    if (!first || *first == library) return library;
    library = *first;
  }
}

// Lists the libraries that the loader searches for `library` after the global ones. The result lasts until
// the next call.
std::span<const LoadedLibrary> ListLocalScope(const LoadedLibrary& library) {
  static constinit LoadedLibrary scope[512];
  size_t size = 0;
  scope[size++] = FindRoot(library);
  for (size_t next = 0; next < size; ++next) {
    scope[next].ForEachDependency([&](const char* name) {
      const auto has_name = [&](const LoadedLibrary& each) { return each.IsCalled(name); };
      if (size == std::size(scope) || std::any_of(scope, scope + size, has_name)) return;
      if (const std::optional<LoadedLibrary> found = FindDependency(name)) scope[size++] = *found;
    });
  }
  return {scope, size};
}

// This is the search that the loader makes at the first call through a lazy reference.
void* FindDefault(const char* name, const char* version) {
  void* const address = version != nullptr ? dlvsym(RTLD_DEFAULT, name, version) : dlsym(RTLD_DEFAULT, name);
  if (address == nullptr) dlerror();  // Clears the error, which the job's next dlerror would report.
  return address;
}

class Binder {
 public:
  Binder(const LoadedLibrary& shim, const LoadedLibrary& library) : shim_(shim), library_(library) {}

  void Bind(const LoadedLibrary::Reference& reference) {
    const char* const version = library_.VersionOf(reference.symbol);
    const uint32_t symbol = shim_.FindDefinition(reference.name, version);
    if (symbol == 0) return;
    void* const wrapper = shim_.AddressOf(symbol);
    if (!LeadsTo(wrapper, reference, version)) return;
    void* const target = FindTarget(reference.name, version);
    if (target == nullptr) return;
    if (IsNotWorthWatching(library_, reference.name)) return Write(reference.slot, target);
    if (void* const entry = EntryFor(symbol, wrapper, target); entry != wrapper) Write(reference.slot, entry);
  }

 private:
  // A reference may bypass the shim, since RTLD_DEEPBIND and an earlier preloaded library both come first.
  bool LeadsTo(const void* wrapper, const LoadedLibrary::Reference& reference, const char* version) const {
    if (!library_.Holds(reference.slot, PF_W)) return false;  // A relocation inside code is left alone.
    const void* const bound = *reference.slot;
    if (bound == wrapper) return true;
    const bool is_unbound =
        reference.may_be_lazy && library_.Holds(bound) && bound != library_.AddressOf(reference.symbol);
    return is_unbound && FindDefault(reference.name, version) == wrapper;
  }

  void* FindTarget(const char* name, const char* version) {
    if (void* const global = FindGlobalSymbol(name, version)) return global;
    if (local_scope_.empty()) local_scope_ = ListLocalScope(library_);
    for (const LoadedLibrary& each : local_scope_) {
      const uint32_t symbol = each != shim_ ? each.FindDefinition(name, version) : 0;
      if (symbol != 0) return each.AddressOf(symbol);
    }
    return nullptr;
  }

  void Write(void** slot, void* entry) const {
    const uintptr_t page_size = getpagesize();
    void* const page = reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(slot) / page_size * page_size);
    const bool is_sealed = library_.IsSealed(slot);
    if (is_sealed && mprotect(page, page_size, PROT_READ | PROT_WRITE) != 0) return;
    *slot = entry;
    if (is_sealed) mprotect(page, page_size, PROT_READ);
  }

  const LoadedLibrary& shim_;
  const LoadedLibrary& library_;
  std::span<const LoadedLibrary> local_scope_;
};

[[gnu::noinline]] void BindLibraryAt(const void* address) {
  const std::optional<LoadedLibrary> library = LoadedLibrary::Holding(address);
  if (!library || library->is_program()) return;
  const std::optional<LoadedLibrary> shim = LoadedLibrary::Holding(&program_has_loaded);
  if (!shim) return;
  const int saved_errno = errno;
  Binder binder(*shim, *library);
  library->ForEachReference([&](const LoadedLibrary::Reference& reference) {
    if (MayBeRouted(reference.name)) binder.Bind(reference);
  });
  errno = saved_errno;
}

}  // namespace

// The libraries that a sanitizer's runtime needs call this before that runtime has started.
#if __has_attribute(disable_sanitizer_instrumentation)
extern "C" STALLWATCH_EXPORT __attribute__((disable_sanitizer_instrumentation)) void __gmon_start__();
#endif

extern "C" STALLWATCH_EXPORT void __gmon_start__() {
  if (program_has_loaded) BindLibraryAt(__builtin_return_address(0));
}

}  // namespace stallwatch::shim
