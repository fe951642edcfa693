// Accepts the job's processes, as proto/shared_memory.h describes.
#pragma once

#include <memory>
#include <vector>

#include "collector/base/file.h"
#include "proto/shared_memory.h"

namespace stallwatch {

struct JoinedProcess {
  int pid = 0;
  Hello hello;
  std::shared_ptr<SharedProcess> shared;
  // Each of these may be missing.
  Descriptor memory;
  Descriptor standard_error;
  Descriptor rank_claim;
};

class Listener {
 public:
  explicit Listener(Descriptor socket) { sockets_.push_back(std::move(socket)); }

  // Returns early when a process joins. Connections of other users or other PID namespaces, and malformed
  // ones, are closed.
  std::vector<JoinedProcess> Wait(uint64_t timeout_ns);

  // From now on a process that comes starts a collector of its own.
  void Close() { sockets_.clear(); }

 private:
  struct Connection {
    Descriptor socket;
    uint64_t deadline_ns;
  };

  void AcceptWaiting(const Descriptor& socket);
  // Returns false while nothing has arrived. Leaves `process.shared` null if what arrived is no good Hello.
  bool ReceiveHello(const Descriptor& connection, JoinedProcess& process);

  std::vector<Descriptor> sockets_;  // the first, and those that ranks have handed over
  uint64_t pid_namespace_ = OwnPidNamespace();
  std::vector<Connection> awaiting_hello_;
};

}  // namespace stallwatch
