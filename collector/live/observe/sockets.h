// What the kernel knows of some processes' sockets.
//
// A program hands an upload to the kernel in one call, and then waits in silence for as long as the network
// takes. Only the kernel sees that the peer goes on acknowledging it. A logger's connection is busy too, even
// while the job hangs. So a connection that was in use while steps went on counts only while it has a
// backlog, which a logger's does not.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <cstdint>
#include <span>
#include <vector>

namespace stallwatch {

struct TcpSocket {
  int pid = 0;  // the first of those asked about that has it
  uint64_t inode = 0;
  bool listens = false;
  bool has_backlog = false;  // bytes that the peer has yet to acknowledge
  uint64_t sent_bytes = 0;   // that the peer has acknowledged
  uint64_t received_bytes = 0;
};

// Empty where the kernel does not tell.
std::vector<TcpSocket> ListTcpSockets(std::span<const int> pids);

// A server behind a proxy listens on a Unix socket that has a path. Sockets with no path do not count, since
// libraries open those for their own use.
bool ListensOnUnixSocket(int pid);

class UploadMeter {
 public:
  struct Traffic {
    uint64_t sent_bytes = 0;
    uint64_t received_bytes = 0;
    uint64_t background_bytes = 0;  // sent, and left out of the above
  };

  // For sockets that were listed while steps went on.
  void NoteWorking(std::span<const TcpSocket> sockets);
  // The traffic since the last call. Counts a connection from the second call that has it.
  Traffic Take(std::span<const TcpSocket> sockets);
  // The next call begins another silence.
  void Forget() { last_.clear(); }

 private:
  absl::flat_hash_map<uint64_t, TcpSocket> last_;  // by inode
  absl::flat_hash_set<uint64_t> background_;
};

}  // namespace stallwatch
