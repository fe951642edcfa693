// An NCCL communicator, which here is one shared file that holds every rank's mailboxes. The file's path is
// the communicator's unique id, so only processes that see the same folder can join. As in NCCL, a rank waits
// for ever if another never comes.
#pragma once

#include <nccl.h>

#include <deque>
#include <mutex>
#include <optional>
#include <string>

#include "nccl/channel.h"

struct ncclComm {
  std::string path;
  int size = 0;
  int rank = 0;
  int device = 0;
  bool blocking = true;
  std::atomic<bool> aborted = false;

  fake_gpu::Channel control;  // between hosts, for making communicators
  fake_gpu::Channel collectives;
  std::deque<fake_gpu::Channel> sends;     // by peer
  std::deque<fake_gpu::Channel> receives;  // by peer

  std::mutex mutex;  // for these two: a watchdog thread polls them
  std::optional<fake_gpu::Exchange> joining;
  ncclResult_t state = ncclInProgress;
};

namespace fake_gpu {

// Returns ncclInProgress until every rank has joined.
ncclResult_t PollCommunicator(ncclComm& comm);
ncclResult_t AwaitCommunicator(ncclComm& comm);

// Keeps `message` for ncclGetLastError.
ncclResult_t Fail(ncclResult_t result, const std::string& message);

}  // namespace fake_gpu
