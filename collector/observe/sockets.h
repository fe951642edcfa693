// What the kernel knows of some processes' TCP connections.
//
// A program hands an upload to the kernel in one call, and then waits in silence for as long as the network
// takes. Only the kernel sees that the peer goes on acknowledging it.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <span>

namespace stallwatch {

class SocketMeter {
 public:
  struct Traffic {
    uint64_t sent_bytes = 0;  // that the peer has acknowledged
    uint64_t received_bytes = 0;
  };
  struct Reading {
    Traffic traffic;  // since the last call
    bool listens = false;
  };

  // Counts a connection from the second call that finds it. All is zero where the kernel does not tell.
  Reading Take(std::span<const int> pids);

 private:
  absl::flat_hash_map<uint64_t, Traffic> totals_;  // by inode
};

}  // namespace stallwatch
