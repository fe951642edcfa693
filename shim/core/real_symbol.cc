#include "shim/core/real_symbol.h"

#include <dlfcn.h>
#include <link.h>

#include <cerrno>
#include <climits>
#include <cstdio>
#include <span>

namespace stallwatch::shim {
namespace {

void* Lookup(void* handle, const char* name, const char* version) {
  return version != nullptr ? dlvsym(handle, name, version) : dlsym(handle, name);
}

// Copies the name out, because dlopen inside dl_iterate_phdr would take the loader's locks in the wrong
// order.
bool NameLibrary(int index, std::span<char> path) {
  struct Search {
    int remaining;
    std::span<char> path;
  } search{index, path};
  const auto visit = [](dl_phdr_info* library, size_t, void* data) {
    auto& search = *static_cast<Search*>(data);
    --search.remaining;
    if (search.remaining >= 0) return 0;
    std::snprintf(search.path.data(), search.path.size(), "%s", library->dlpi_name);
    return 1;
  };
  return dl_iterate_phdr(visit, &search) != 0;
}

void* SearchLocalLibraries(const char* name, const char* version) {
  const Segment own_code = FindSegment(reinterpret_cast<void*>(&FindSegment));
  char path[PATH_MAX];
  for (int index = 0; NameLibrary(index, path); ++index) {
    void* handle = path[0] != '\0' ? dlopen(path, RTLD_LAZY | RTLD_NOLOAD) : nullptr;
    if (handle == nullptr) continue;
    void* address = Lookup(handle, name, version);
    // The handle stays open, so the library cannot be unloaded under the cached address.
    if (address != nullptr && !own_code.Contains(address)) return address;
    dlclose(handle);
  }
  dlerror();  // Clears the error, which the job's next dlerror would report.
  return nullptr;
}

}  // namespace

void* FindRealSymbol(const char* name, const char* version) {
  const int saved_errno = errno;
  void* address = Lookup(RTLD_NEXT, name, version);
  if (address == nullptr) address = SearchLocalLibraries(name, version);
  errno = saved_errno;
  return address;
}

void* FindGlobalSymbol(const char* name, const char* version) {
  void* const address = Lookup(RTLD_NEXT, name, version);
  if (address == nullptr) dlerror();  // Clears the error, as above.
  return address;
}

void* FindSymbolBeside(const void* address, const char* name, const char* version) {
  const int saved_errno = errno;
  Dl_info library;
  void* const handle =
      dladdr(address, &library) != 0 ? dlopen(library.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : nullptr;
  void* const found = handle != nullptr ? Lookup(handle, name, version) : nullptr;
  if (found == nullptr) dlerror();  // Clears the error, as above.
  errno = saved_errno;
  return found;
}

Segment FindSegment(const void* address) {
  struct Search {
    const void* address;
    Segment found;
  } search{address, {}};
  const auto visit = [](dl_phdr_info* library, size_t, void* data) {
    auto& search = *static_cast<Search*>(data);
    bool sealed = false;
    for (const auto& header : std::span(library->dlpi_phdr, library->dlpi_phnum)) {
      const Segment segment{library->dlpi_addr + header.p_vaddr, header.p_memsz,
                            (header.p_flags & PF_W) == 0};
      if (!segment.Contains(search.address)) continue;
      if (header.p_type == PT_LOAD) search.found = segment;
      if (header.p_type == PT_GNU_RELRO) sealed = true;
    }
    search.found.read_only |= sealed;
    return search.found.size != 0 ? 1 : 0;
  };
  dl_iterate_phdr(visit, &search);
  return search.found;
}

}  // namespace stallwatch::shim
