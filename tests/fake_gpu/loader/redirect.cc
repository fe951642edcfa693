// An LD_AUDIT module that answers the loader's search for an NVIDIA library with the stand-in's.
//
// LD_LIBRARY_PATH loses to a wheel's RPATH, and to the absolute paths that PyTorch opens. LD_PRELOAD
// would put every library in every process's global scope, where a wrapper's RTLD_NEXT finds NCCL
// though it cannot in a real job. This way each is loaded when, and into the scope where, the real one is.
#include <dlfcn.h>
#include <link.h>
#include <unistd.h>

#include <climits>
#include <cstdio>
#include <cstring>

extern "C" {

unsigned la_version(unsigned) { return LAV_CURRENT; }

char* la_objsearch(const char* name, uintptr_t*, unsigned stage) {
  // The loader holds its lock until it has used the answer.
  static char path[PATH_MAX];
  Dl_info self;
  if (stage != LA_SER_ORIG || !dladdr(path, &self)) return const_cast<char*>(name);
  const int folder_length = basename(self.dli_fname) - self.dli_fname;
  std::snprintf(path, sizeof(path), "%.*s%s", folder_length, self.dli_fname, basename(name));
  return std::strstr(name, ".so") && access(path, R_OK) == 0 ? path : const_cast<char*>(name);
}

}  // extern "C"
