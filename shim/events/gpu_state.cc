#include "shim/events/gpu_state.h"

#include <algorithm>
#include <cstdlib>

namespace stallwatch::shim {

bool IsUnderNsight() {
  constexpr const char* kVariables[] = {"CUDA_INJECTION64_PATH", "NSYS_PROFILING_SESSION_ID"};
  return std::ranges::any_of(kVariables, [](const char* name) {
    const char* value = std::getenv(name);
    return value != nullptr && value[0] != '\0';
  });
}

}  // namespace stallwatch::shim
