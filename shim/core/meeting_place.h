// The names at which a job's processes find their collector.
//
// They are abstract sockets, which leave no file behind, but which all of a network namespace shares: other
// jobs, and other containers on the host's network. So a name holds whatever can tell two jobs apart.
#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include <cstdint>
#include <optional>

namespace stallwatch::shim {

struct Address {
  const sockaddr* Get() const { return reinterpret_cast<const sockaddr*>(&storage); }

  sockaddr_un storage{.sun_family = AF_UNIX, .sun_path = {}};
  socklen_t size = 0;
};

struct Ancestor {
  int parent = 0;
  Address address;  // at which its descendants find its collector
};

Ancestor DescribeProcess(int pid);

// kNoRank if no launcher has set one.
int32_t RankFromLauncher();

// Under srun or mpirun the ranks have no watched ancestor, so they meet by what their launcher gave them all.
// This is a hash of that. Nothing for a process that has no peers.
std::optional<uint64_t> JobKey(int parent_pid);

// Two jobs may have the same key, so the second meets in the next generation.
Address JobAddress(uint64_t key, int generation);
// Only one process of a job can bind this.
Address RankAddress(uint64_t key, int generation, int32_t rank);

}  // namespace stallwatch::shim
