// Plays a package that was built against library_copy.cc. Compiled with optimisation, several of these
// functions end in a jump, which leaves the wrapper no return address inside this library.
#include <sys/mman.h>

#include <cstddef>

extern "C" {

struct UniqueId {
  char bytes[128];
};

int CountKernels();
int CountQuestions();
void __cudaRegisterFunction(void*, void*, void*, const char*, int, void*, void*, void*, void*, void*);
int cudaDeviceSynchronize();
int cudaPeekAtLastError();
int cudaMemcpy2DAsync(void*, size_t, void*, size_t, size_t, size_t, int, size_t);
int cudaGetDeviceProperties(void*, int);
int cudaGraphInstantiateWithFlags(void*, void*, size_t);
int cuptiFinalize();
int ncclCommFinalize(void*);
int ncclCommInitRank(void**, int, UniqueId, int);
int ncclCommInitRankScalable(void**, int, int, int, UniqueId*, void*);
int ncclCommSplit(void*, int, int, void**, void*);
int ncclCommShrink(void*, int*, int, void**, void*, int);
int ncclCommGetAsyncError(void*, int*);
void _ZN4gloo7Context19createUnboundBufferEPvm(int* result, void*, void*, size_t);

[[gnu::constructor]] static void RegisterKernel() {
  static char stub;
  __cudaRegisterFunction(nullptr, &stub, &stub, "kernel", -1, nullptr, nullptr, nullptr, nullptr, nullptr);
}

static int (*volatile peek)() = cudaPeekAtLastError;

int Kernels() { return CountKernels(); }
int Runtime() { return cudaDeviceSynchronize(); }
int ThroughPointer() { return peek(); }
int ManyArguments() { return cudaMemcpy2DAsync(nullptr, 2, nullptr, 4, 5, 6, 3, 8); }
int Cupti() { return cuptiFinalize(); }
int Nccl() { return ncclCommFinalize(nullptr); }

int Gloo() {
  int result[2] = {};
  _ZN4gloo7Context19createUnboundBufferEPvm(result, nullptr, nullptr, 0);
  return result[0];
}

// Returns how many questions about communicators this library's copy has answered.
int Split() {
  void* parent = nullptr;
  void* child = nullptr;
  ncclCommInitRank(&parent, 2, {}, 0);
  ncclCommSplit(parent, 0, 0, &child, nullptr);
  return CountQuestions();
}

// The copy accepts all of these, and touches none of the null or unreadable pointers.
int PassBadPointers() {
  void* parent = nullptr;
  auto* const unreadable =
      static_cast<UniqueId*>(mmap(nullptr, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  return ncclCommInitRank(&parent, 2, {}, 0) + ncclCommInitRank(nullptr, 2, {}, 0) +
         ncclCommInitRankScalable(nullptr, 2, 0, 1, unreadable, nullptr) +
         ncclCommSplit(parent, 0, 0, nullptr, nullptr) +
         ncclCommShrink(parent, nullptr, 1, nullptr, nullptr, 0) + ncclCommGetAsyncError(parent, nullptr) +
         cudaGetDeviceProperties(nullptr, 0) + cudaGraphInstantiateWithFlags(nullptr, nullptr, 0);
}

}  // extern "C"
