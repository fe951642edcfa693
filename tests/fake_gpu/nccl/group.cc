#include "nccl/group.h"

#include <algorithm>
#include <utility>

#include "core/context.h"
#include "core/launch.h"
#include "core/memory.h"

namespace fake_gpu {
namespace {

struct Group {
  int depth = 0;
  std::vector<ncclComm*> joining;
  std::vector<Transfer> transfers;
};

thread_local Group group;

Completion JoinAll(const std::vector<Transfer>& transfers) {
  std::vector<Completion> parts;
  parts.reserve(transfers.size());
  for (const Transfer& transfer : transfers) parts.push_back(transfer.Join());
  return [parts = std::move(parts)](Nanos start, bool hung) {
    Nanos end = start;
    for (const Completion& part : parts) end = std::max(end, part(start, hung));
    return end;
  };
}

// One kernel serves all of a group's transfers on one communicator and stream.
cudaError_t LaunchFused(std::vector<Transfer> transfers) {
  const Transfer& first = transfers.front();
  FAKE_GPU_TRY(SetDevice(first.comm->device));
  if (first.comm->size == 1 && std::ranges::none_of(transfers, &Transfer::PointToPoint)) {
    // A lone rank needs no kernel.
    for (const Transfer& one : transfers) {
      if (one.input != one.output) FAKE_GPU_TRY(Copy(one.output, one.input, one.Bytes(), one.stream, true));
    }
    return cudaSuccess;
  }
  size_t bytes = 0;
  for (const Transfer& transfer : transfers) bytes += transfer.Bytes();
  return LaunchKernel({.kernel = NamedKernel(first.KernelName()),
                       .stream = first.stream,
                       .via = Operation::Via::kLibrary,
                       .extended = true,
                       .bytes = bytes,
                       .join = [transfers] { return JoinAll(transfers); }});
}

ncclResult_t LaunchAll(std::vector<Transfer> transfers) {
  if (transfers.empty()) return ncclSuccess;
  const int device = CurrentDevice();
  cudaError_t error = cudaSuccess;
  for (auto next = transfers.begin(); next != transfers.end() && error == cudaSuccess;) {
    const auto rest = std::stable_partition(next, transfers.end(), [first = *next](const Transfer& transfer) {
      return transfer.comm == first.comm && transfer.stream == first.stream;
    });
    error = LaunchFused({next, rest});
    next = rest;
  }
  SetDevice(device);
  if (error == cudaSuccess) return ncclSuccess;
  return Fail(ncclUnhandledCudaError, "Cuda failure " + std::to_string(error));
}

}  // namespace

void BeginGroup() { ++group.depth; }

ncclResult_t EndGroup() {
  if (group.depth == 0) return Fail(ncclInvalidUsage, "ncclGroupEnd: not in a group call.");
  --group.depth;
  if (group.depth > 0) return ncclSuccess;
  Group ended = std::exchange(group, {});
  for (ncclComm* comm : ended.joining) {
    if (const ncclResult_t result = AwaitCommunicator(*comm); result != ncclSuccess) return result;
  }
  return LaunchAll(std::move(ended.transfers));
}

ncclResult_t Issue(const Transfer& transfer) {
  if (!transfer.comm || transfer.root < 0 || transfer.root >= transfer.comm->size) return ncclInvalidArgument;
  if (PollCommunicator(*transfer.comm) != ncclSuccess)
    return Fail(ncclInvalidArgument, "the communicator is not ready");
  BeginGroup();
  group.transfers.push_back(transfer);
  return EndGroup();
}

ncclResult_t AwaitAtGroupEnd(ncclComm& comm) {
  BeginGroup();
  group.joining.push_back(&comm);
  return EndGroup();
}

}  // namespace fake_gpu
