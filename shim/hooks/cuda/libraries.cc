// Wrappers for the few functions of cuBLAS and cuDNN that launch a model's kernels.
//
// Those libraries go straight to the driver, past the runtime's wrappers, and a host that is far ahead of its
// GPU does most of its waiting in them. Each call counts as one launch, under the function's name. As in
// wrapper.h, each is exported as a non-default version of its symbol.
#include "shim/core/routes.h"
#include "shim/hooks/cuda/launch_table.h"

// The list of parameters below relies on this processor's calling convention.
#ifdef __x86_64__

namespace stallwatch::shim {
namespace {

// These functions have up to 30 integers or pointers and two doubles, and their headers need not be
// installed. The first six integers travel in registers, the doubles in registers of their own, and all
// further integers on the stack, where this struct lies too. So one list of parameters passes any of them on.
// A function ignores the words that it does not expect.
struct StackWords {
  uintptr_t words[24];
};
using LibraryFunction = int(uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t, double, double,
                            StackWords);

// This is NOT_INITIALIZED in cuBLAS and in cuDNN 8, and some failure in any later version.
constexpr int kNoLibrary = 1;

}  // namespace

// A failure is not recorded, since PyTorch tries one plan after another until one works.
#define STALLWATCH_LIBRARY_VERSION(tag, version, name)                                                  \
  extern "C" [[gnu::flatten]] STALLWATCH_EXPORT int stallwatch_##name##_##tag(                          \
      uintptr_t a, uintptr_t b, uintptr_t c, uintptr_t d, uintptr_t e, uintptr_t f, double x, double y, \
      StackWords rest) {                                                                                \
    static constinit RoutedFunction<LibraryFunction> real;                                              \
    auto* const function = real.Get(#name, version);                                                    \
    if (function == nullptr) return kNoLibrary;                                                         \
    static constexpr char kName[] = #name;                                                              \
    int status = 0;                                                                                     \
    CountLaunch(Launchable::Call(kName, reinterpret_cast<void*>(function)), [&] {                       \
      status = function(a, b, c, d, e, f, x, y, rest);                                                  \
      return status == 0;                                                                               \
    });                                                                                                 \
    return status;                                                                                      \
  }                                                                                                     \
  asm(".symver stallwatch_" #name "_" #tag ", " #name "@" version);

#define STALLWATCH_CUBLAS(library, name)                 \
  STALLWATCH_LIBRARY_VERSION(11, library ".so.11", name) \
  STALLWATCH_LIBRARY_VERSION(12, library ".so.12", name) \
  STALLWATCH_LIBRARY_VERSION(13, library ".so.13", name)

#define STALLWATCH_CUDNN(name)                         \
  STALLWATCH_LIBRARY_VERSION(8, "libcudnn.so.8", name) \
  STALLWATCH_LIBRARY_VERSION(9, "libcudnn.so.9", name)

STALLWATCH_CUBLAS("libcublasLt", cublasLtMatmul)
STALLWATCH_CUBLAS("libcublas", cublasGemmEx)
STALLWATCH_CUBLAS("libcublas", cublasGemmStridedBatchedEx)
STALLWATCH_CUBLAS("libcublas", cublasSgemmEx)
STALLWATCH_CUBLAS("libcublas", cublasSgemm_v2)
STALLWATCH_CUBLAS("libcublas", cublasDgemm_v2)
STALLWATCH_CUBLAS("libcublas", cublasSgemv_v2)
STALLWATCH_CUBLAS("libcublas", cublasSgemmStridedBatched)
STALLWATCH_CUBLAS("libcublas", cublasDgemmStridedBatched)

STALLWATCH_CUDNN(cudnnBackendExecute)
STALLWATCH_CUDNN(cudnnBatchNormalizationForwardInference)
STALLWATCH_CUDNN(cudnnBatchNormalizationForwardTrainingEx)
STALLWATCH_CUDNN(cudnnBatchNormalizationBackwardEx)
STALLWATCH_CUDNN(cudnnRNNForward)
STALLWATCH_CUDNN(cudnnRNNBackwardData_v8)
STALLWATCH_CUDNN(cudnnRNNBackwardWeights_v8)

}  // namespace stallwatch::shim

#endif
