#include "shim/hooks/torch/missing_hooks.h"

#include <cstdio>
#include <cstring>

#include "shim/core/thread.h"
#include "shim/python/api.h"

namespace stallwatch::shim {
namespace {

// The list so far, which the GIL guards.
constinit char missing[768] = {};

}  // namespace

void ExpectHook(bool hooked, std::string_view what) {
  if (hooked || std::string_view(missing).find(what) != std::string_view::npos) return;
  const size_t used = std::strlen(missing);
  std::snprintf(missing + used, sizeof(missing) - used, "%s%.*s", used > 0 ? ", " : "",
                static_cast<int>(what.size()), what.data());
}

void RecordMissingHooks() {
  const Recording recording;
  if (!recording || missing[0] == '\0') return;
  char line[sizeof(missing) + 256];
  const Object torch_version = Object::Module("torch").Attribute("__version__");
  const char* python = py.Py_GetVersion();
  std::snprintf(line, sizeof(line), "this stallwatch cannot hook these in PyTorch %s on Python %.*s: %s",
                torch_version.Text().data(), static_cast<int>(std::strcspn(python, " ")), python, missing);
  recording.Write().BlindSpot(line);
}

}  // namespace stallwatch::shim
