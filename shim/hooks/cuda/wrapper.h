// Declares wrappers for the CUDA runtime.
//
// Each wrapper is exported once for each major version, as a non-default version of its symbol. A library
// built for one runtime then reaches that runtime, also beside another, and dlsym finds no CUDA where there
// is none. Copies of one major version are kept apart by routes.h.
//
// The last argument of each macro makes a watcher, which is called with the function's name and the real
// call.
#pragma once

#include <cuda_runtime_api.h>

#include <type_traits>

#include "shim/core/routes.h"
#include "shim/events/gpu_failures.h"
#include "shim/events/gpu_state.h"
#include "shim/events/wait.h"

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are parameter lists.
#define STALLWATCH_FOR_MAJOR(major, version, name, parameters, arguments, ...)                           \
  extern "C" [[gnu::flatten]] STALLWATCH_EXPORT cudaError_t stallwatch_cuda##major##_##name parameters { \
    static constinit RoutedFunction<cudaError_t parameters> real;                                        \
    auto* const function = real.Get(#name, version);                                                     \
    if (function == nullptr) return cudaErrorSharedObjectSymbolNotFound;                                 \
    return __VA_ARGS__(#name, [&] { return function arguments; });                                       \
  }                                                                                                      \
  asm(".symver stallwatch_cuda" #major "_" #name ", " #name "@" version);

// Declares a wrapper for an entry point that the public header does not declare, or not in this form in every
// version.
#define STALLWATCH_UNDECLARED(...)                           \
  STALLWATCH_FOR_MAJOR(11, "libcudart.so.11.0", __VA_ARGS__) \
  STALLWATCH_FOR_MAJOR(12, "libcudart.so.12", __VA_ARGS__)   \
  STALLWATCH_FOR_MAJOR(13, "libcudart.so.13", __VA_ARGS__)

#define STALLWATCH_CUDA(name, parameters, ...)                           \
  static_assert(std::is_same_v<decltype(name), cudaError_t parameters>); \
  STALLWATCH_UNDECLARED(name, parameters, __VA_ARGS__)

// Code built for per-thread default streams imports a second name.
#define STALLWATCH_STREAMED(suffix, name, ...) \
  STALLWATCH_CUDA(name, __VA_ARGS__)           \
  STALLWATCH_UNDECLARED(name##suffix, __VA_ARGS__)
// NOLINTEND(bugprone-macro-parentheses)

namespace stallwatch::shim {

// This watcher takes no slot unless the call fails, so it suits threads that only poll.
struct OnlyErrors {
  template <typename Call>
  cudaError_t operator()(const char* name, Call call) const {
    const cudaError_t result = call();
    if (result != cudaSuccess && result != cudaErrorNotReady) [[unlikely]] {
      RecordFailure(Library::kCuda, name, result);
    }
    return result;
  }
};

template <typename Action>
struct OnSuccess {
  template <typename Call>
  cudaError_t operator()(const char* name, Call call) const {
    const cudaError_t result = OnlyErrors()(name, call);
    if (result == cudaSuccess) action();
    return result;
  }

  Action action;
};

template <typename Action>
OnSuccess(Action) -> OnSuccess<Action>;

}  // namespace stallwatch::shim
