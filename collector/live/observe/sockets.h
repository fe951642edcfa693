// Reads what the kernel knows of some processes' sockets, to tell a slow upload or an idle server from a
// hang.
//
// A program hands an upload to the kernel in one call, and then waits for as long as the network takes. From
// inside the process that looks like a hang. Only the kernel sees that the peer goes on acknowledging bytes,
// so UploadMeter compares the kernel's counts for each TCP connection from one listing to the next.
//
// The hazard is a logger, whose connection stays busy while the job hangs, and would hide the hang. The meter
// therefore remembers which connections were in use while steps went on. Such a connection counts only if it
// has a backlog of unacknowledged bytes at two listings in a row, as an upload has and a logger does not.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <cstdint>
#include <span>
#include <vector>

namespace stallwatch {

struct TcpSocket {
  int pid = 0;  // the first of the listed processes that has the socket open
  uint64_t inode = 0;
  bool listens = false;
  bool has_backlog = false;  // the peer has yet to acknowledge some bytes
  uint64_t sent_bytes = 0;   // only those that the peer has acknowledged
  uint64_t received_bytes = 0;
};

// Returns the TCP sockets that the processes have open. The list is empty where the kernel does not tell.
std::vector<TcpSocket> ListTcpSockets(std::span<const int> pids);

// A server behind a proxy listens on a Unix socket that has a path. Sockets with no path do not count, since
// libraries open those for their own use.
bool ListensOnUnixSocket(int pid);

class UploadMeter {
 public:
  struct Traffic {
    uint64_t sent_bytes = 0;
    uint64_t received_bytes = 0;
    uint64_t background_bytes = 0;  // sent on connections that are left out of the other two counts
  };

  // Takes a listing made while steps went on, and remembers the connections that have been used as background
  // ones.
  void NoteBackground(std::span<const TcpSocket> sockets);
  // Returns the traffic since the last call. A connection that the last call did not have counts as 0.
  Traffic Take(std::span<const TcpSocket> sockets);
  // Forgets the last listing, so that traffic from before a new pause in the steps is not counted in it.
  void Forget() { last_.clear(); }

 private:
  absl::flat_hash_map<uint64_t, TcpSocket> last_;  // by inode
  absl::flat_hash_set<uint64_t> background_;
};

}  // namespace stallwatch
