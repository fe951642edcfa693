// Plays a copy of CUDA's runtime, CUPTI, NCCL and Gloo at once. Each call returns COPY, or notes it in an
// argument, so that a test can tell which copy was reached.
#include <cstddef>
#include <cstdlib>

namespace {

int kernels = 0;
int communicators[2];
int questions = 0;

// A real NCCL would misread a communicator that another copy has made.
int Answer(const int* communicator, int* answer, int value) {
  if (communicator != &communicators[0] && communicator != &communicators[1]) std::abort();
  ++questions;
  *answer = value;
  return 0;
}

}  // namespace

extern "C" {

int CountKernels() { return kernels; }
int CountQuestions() { return questions; }

void __cudaRegisterFunction() { ++kernels; }
int cudaDeviceSynchronize() { return COPY; }
int cudaPeekAtLastError() { return COPY; }
// Its last two arguments travel on the stack.
int cudaMemcpy2DAsync(void*, size_t, void*, size_t, size_t width, size_t, int kind, size_t stream) {
  return width == 5 && kind == 3 && stream == 8 ? COPY : -1;
}
int cuptiFinalize() { return COPY; }
// A copy of CUPTI that does not match PyTorch's CUDA may refuse every call.
#define REFUSE(name) \
  int name() { return 15; }
REFUSE(cuptiSubscribe)
REFUSE(cuptiUnsubscribe)
REFUSE(cuptiEnableCallback)
REFUSE(cuptiGetTimestamp)
REFUSE(cuptiActivityRegisterCallbacks)
REFUSE(cuptiActivityEnable)
REFUSE(cuptiActivityDisable)
REFUSE(cuptiActivityFlushAll)
REFUSE(cuptiActivityGetNextRecord)
int ncclCommFinalize(void*) { return COPY; }

struct UniqueId {
  char bytes[128];
};
int ncclCommInitRank(int** made, int, UniqueId, int) {
  if (made != nullptr) *made = &communicators[0];
  return 0;
}
int ncclCommInitRankScalable(int**, int, int, int, UniqueId*, void*) { return 0; }
int ncclCommSplit(int*, int, int, int** made, void*) {
  if (made != nullptr) *made = &communicators[1];
  return 0;
}
int ncclCommShrink(int*, int*, int, int**, void*, int) { return 0; }
int ncclCommGetAsyncError(int* communicator, int* state) {
  return state != nullptr ? Answer(communicator, state, 0) : 0;
}
int ncclCommCount(int* communicator, int* size) { return Answer(communicator, size, 2); }
int ncclCommUserRank(int* communicator, int* rank) { return Answer(communicator, rank, 0); }

int cudaGetDeviceProperties(void*, int) { return 0; }
int cudaGraphInstantiateWithFlags(void*, void*, size_t) { return 0; }

void _ZN4gloo7Context19createUnboundBufferEPvm(int* result) { *result = COPY; }

}  // extern "C"
