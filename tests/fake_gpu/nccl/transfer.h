// One collective, send or receive: how long it takes, and what it does to memory. Data really moves up to
// kDataLimit, because PyTorch's ranks exchange small tensors on which they then branch. A larger transfer
// only takes time.
#pragma once

#include "nccl/communicator.h"

namespace fake_gpu {

struct Transfer {
  enum class Kind {
    kAllReduce,
    kReduce,
    kReduceScatter,
    kBroadcast,
    kAllGather,
    kGather,
    kScatter,
    kAllToAll,
    kSend,
    kReceive
  };

  Kind kind;
  const void* input;
  void* output;
  size_t count;
  ncclDataType_t type;
  ncclComm* comm;
  cudaStream_t stream;
  int root = 0;  // or the peer
  ncclRedOp_t reduction = ncclSum;

  bool PointToPoint() const { return kind == Kind::kSend || kind == Kind::kReceive; }
  size_t Bytes() const;
  std::string KernelName() const;

  // Takes this transfer's turn on its channel, for one execution.
  Completion Join() const;
};

}  // namespace fake_gpu
