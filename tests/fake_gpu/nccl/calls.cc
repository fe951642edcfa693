// libnccl: collectives and point-to-point calls. Returning means queued, not done.
#include "nccl/group.h"

namespace fake_gpu {

using Kind = Transfer::Kind;

// Recent NCCL gives each collective a twin that also takes tuning, which the stand-in ignores.
#ifdef NCCL_COLLCONFIG_INITIALIZER
using Tuning = ncclCollConfig_t;
#else
using Tuning = void;
#endif

#define COLLECTIVE(name, transfer, ...)                                                         \
  ncclResult_t name(const void* input, void* output, size_t count, ncclDataType_t type,         \
                    __VA_ARGS__ __VA_OPT__(, ) ncclComm_t comm, cudaStream_t stream) {          \
    return Issue(transfer);                                                                     \
  }                                                                                             \
  ncclResult_t name##Config(const void* input, void* output, size_t count, ncclDataType_t type, \
                            __VA_ARGS__ __VA_OPT__(, ) ncclComm_t comm, cudaStream_t stream,    \
                            const Tuning*) {                                                    \
    return Issue(transfer);                                                                     \
  }
#define TRANSFER(kind, ...) (Transfer{Kind::kind, input, output, count, type, comm, stream, __VA_ARGS__})

extern "C" {

COLLECTIVE(ncclAllReduce, TRANSFER(kAllReduce, 0, reduction), ncclRedOp_t reduction)
COLLECTIVE(ncclReduce, TRANSFER(kReduce, root, reduction), ncclRedOp_t reduction, int root)
COLLECTIVE(ncclReduceScatter, TRANSFER(kReduceScatter, 0, reduction), ncclRedOp_t reduction)
COLLECTIVE(ncclBroadcast, TRANSFER(kBroadcast, root), int root)
COLLECTIVE(ncclAllGather, TRANSFER(kAllGather))
COLLECTIVE(ncclGather, TRANSFER(kGather, root), int root)
COLLECTIVE(ncclScatter, TRANSFER(kScatter, root), int root)
COLLECTIVE(ncclAlltoAll, TRANSFER(kAllToAll))

// As in NCCL, this goes through the public name, so a wrapper of both sees one call twice.
ncclResult_t ncclBcast(void* data, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                       cudaStream_t stream) {
  return ncclBroadcast(data, data, count, type, root, comm, stream);
}

ncclResult_t ncclSend(const void* input, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return Issue({Kind::kSend, input, nullptr, count, type, comm, stream, peer});
}

ncclResult_t ncclRecv(void* output, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return Issue({Kind::kReceive, nullptr, output, count, type, comm, stream, peer});
}

ncclResult_t ncclGroupStart() {
  BeginGroup();
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() { return EndGroup(); }

// The stand-in ignores the factor, and makes a plain sum.
ncclResult_t ncclRedOpCreatePreMulSum(ncclRedOp_t* reduction, void*, ncclDataType_t, ncclScalarResidence_t,
                                      ncclComm_t) {
  *reduction = ncclSum;
  return ncclSuccess;
}

}  // extern "C"
}  // namespace fake_gpu
