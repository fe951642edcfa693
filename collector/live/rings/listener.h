// Accepts the processes that join the collector, by the handshake that proto/shared_memory.h describes, and
// maps the memory that each one shares.
//
// The sockets are abstract, so no file permission guards them, and the collector goes on to read and signal
// the pid that a process states. It therefore accepts only its own user and its own PID namespace. A peer
// that connects and says nothing must not hold up the collector's loop, so nothing here blocks beyond the
// timeout that the caller gives.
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
  // Each of these descriptors may be missing. Hello::Attachment says what they are.
  Descriptor memory;
  Descriptor standard_error;
  Descriptor rank_claim;
};

class Listener {
 public:
  explicit Listener(Descriptor socket) { sockets_.push_back(std::move(socket)); }

  // Waits up to `timeout_ns`, and returns the processes that have joined. Returns early when a socket has
  // news. Connections of other users or other PID namespaces, and malformed ones, are closed.
  std::vector<JoinedProcess> Wait(uint64_t timeout_ns);

  // Stops listening. A process that comes later starts a collector of its own.
  void Close() { sockets_.clear(); }

 private:
  struct Connection {
    Descriptor socket;
    uint64_t deadline_ns;
  };

  void AcceptWaiting(const Descriptor& socket);
  // Returns false while nothing has arrived. Leaves `process.shared` null if what arrived is not a valid
  // Hello.
  bool ReceiveHello(const Descriptor& connection, JoinedProcess& process);

  std::vector<Descriptor> sockets_;  // the collector's own, and those that ranks have handed over
  uint64_t pid_namespace_ = OwnPidNamespace();
  std::vector<Connection> awaiting_hello_;
};

}  // namespace stallwatch
