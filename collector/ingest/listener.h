// Accepts the job's processes, as proto/shared_memory.h describes.
#pragma once

#include <memory>
#include <vector>

#include "collector/common/file.h"
#include "proto/shared_memory.h"

namespace stallwatch {

struct JoinedProcess {
  int pid = 0;
  Hello hello;
  std::shared_ptr<SharedProcess> shared;
  Descriptor memory;  // may be missing
};

class Listener {
 public:
  explicit Listener(Descriptor socket) : socket_(std::move(socket)) {}

  // Returns early when a process joins. Connections of other users, and malformed ones, are closed.
  std::vector<JoinedProcess> Wait(uint64_t timeout_ns);

 private:
  struct Connection {
    Descriptor socket;
    int pid;
    uint64_t deadline_ns;
  };

  void AcceptWaiting();

  Descriptor socket_;
  std::vector<Connection> awaiting_hello_;
};

}  // namespace stallwatch
