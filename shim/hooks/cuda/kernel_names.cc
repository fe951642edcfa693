#include "shim/hooks/cuda/kernel_names.h"

#include <link.h>

#include <algorithm>
#include <cstdio>
#include <cstring>

#include "shim/core/real_symbol.h"
#include "shim/events/gpu_records.h"
#include "shim/hooks/cuda/wrapper.h"

namespace stallwatch::shim {
namespace {

struct Registration {
  std::atomic<const void*> function;  // Its release publishes `name`.
  const char* name;                   // This points into the library's own read-only data.
};

// PyTorch has about 25,000 kernels and a job launches a few hundred, so adding is cheap and searching is not.
// Only touched pages take memory.
constinit Registration registrations[1 << 18] = {};
constinit std::atomic<size_t> registered{0};

void Register(const void* function, const char* name) {
  const size_t index = registered.fetch_add(1, std::memory_order_relaxed);
  if (index >= std::size(registrations)) return;
  registrations[index].name = name;
  registrations[index].function.store(function, std::memory_order_release);
}

// The search begins at the newest entry, since a library may have taken the place of one that was unloaded.
const char* FindName(const void* function) {
  size_t index = std::min(registered.load(std::memory_order_relaxed), std::size(registrations));
  for (; index > 0; --index) {
    const Registration& each = registrations[index - 1];
    if (each.function.load(std::memory_order_acquire) == function) return each.name;
  }
  return nullptr;
}

// The library that registered the name may have been unloaded, and another may lie there now. So the text is
// read only as far as a library is known to be mapped.
std::string_view ReadName(const char* name) {
  const Segment segment = FindSegment(name);
  if (segment.size == 0) return "";
  return {name, strnlen(name, segment.begin + segment.size - reinterpret_cast<uintptr_t>(name))};
}

// Copies the path of the library that holds `address`, and returns false if there is none. dladdr would be
// slower, since it searches the library's symbols too.
bool FindLibrary(const void* address, std::span<char> path) {
  struct Search {
    const void* address;
    std::span<char> path;
  } search{address, path};
  const auto visit = [](dl_phdr_info* library, size_t, void* data) {
    const auto& search = *static_cast<Search*>(data);
    for (const auto& header : std::span(library->dlpi_phdr, library->dlpi_phnum)) {
      const Segment segment{library->dlpi_addr + header.p_vaddr, header.p_memsz};
      if (header.p_type != PT_LOAD || !segment.Contains(search.address)) continue;
      std::snprintf(search.path.data(), search.path.size(), "%s", library->dlpi_name);
      return 1;
    }
    return 0;
  };
  return dl_iterate_phdr(visit, &search) != 0;
}

using RegisterFunction = void(void**, const char*, char*, const char*, int, void*, void*, void*, void*, int*);

}  // namespace

void DefineKernel(const Recording& recording, uint32_t id, const void* function) {
  const char* name = function != nullptr ? FindName(function) : nullptr;
  char* const library = recording.scratch().text;
  const bool known = name != nullptr && FindLibrary(name, recording.scratch().text);
  WriteKernelName(recording.Write(), id, known ? ReadName(name) : "", known ? library : "");
}

void DefineLibraryCall(const Recording& recording, uint32_t id, const char* name, const void* function) {
  const bool known = FindLibrary(function, recording.scratch().text);
  WriteKernelName(recording.Write(), id, name, known ? recording.scratch().text : "");
}

void RegisterHandle(const void* handle, const void* stub) {
  const char* name = FindName(stub);
  if (name != nullptr && FindName(handle) != name) Register(handle, name);
}

#define STALLWATCH_REGISTER_FUNCTION(major, version)                                                         \
  extern "C" STALLWATCH_EXPORT void stallwatch_cuda##major##_register(                                       \
      void** module, const char* stub, char* a, const char* name, int b, void* c, void* d, void* e, void* f, \
      int* g) {                                                                                              \
    static constinit RoutedFunction<RegisterFunction> real;                                                  \
    auto* const function = real.Get("__cudaRegisterFunction", version);                                      \
    Register(stub, name);                                                                                    \
    if (function != nullptr) function(module, stub, a, name, b, c, d, e, f, g);                              \
  }                                                                                                          \
  asm(".symver stallwatch_cuda" #major "_register, __cudaRegisterFunction@" version);

STALLWATCH_REGISTER_FUNCTION(11, "libcudart.so.11.0")
STALLWATCH_REGISTER_FUNCTION(12, "libcudart.so.12")
STALLWATCH_REGISTER_FUNCTION(13, "libcudart.so.13")

}  // namespace stallwatch::shim
