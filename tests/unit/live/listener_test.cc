#include "collector/live/rings/listener.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <cstring>

#include "proto/shared_memory_version.h"
#include "tests/unit/catch.h"

namespace stallwatch {
namespace {

// The pids of those that a new listener lets in, after one process has said this.
std::vector<int> PidsAfter(int32_t pid, uint64_t pid_namespace) {
  Descriptor listening(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0));
  sockaddr_un name{.sun_family = AF_UNIX, .sun_path = {}};
  auto* const address = reinterpret_cast<sockaddr*>(&name);
  socklen_t size = sizeof(name);
  REQUIRE(bind(listening.get(), address, sizeof(sa_family_t)) == 0);  // the kernel chooses a free name
  REQUIRE(getsockname(listening.get(), address, &size) == 0);
  REQUIRE(listen(listening.get(), 1) == 0);

  const Descriptor shared(memfd_create("shared", MFD_ALLOW_SEALING));
  REQUIRE(ftruncate(shared.get(), sizeof(SharedProcess)) == 0);
  REQUIRE(fcntl(shared.get(), F_ADD_SEALS, F_SEAL_SHRINK) == 0);
  Hello hello{.version = kSharedMemoryVersion,
              .attached = 1U << Hello::kSharedMemory,
              .pid = pid,
              .pid_namespace = pid_namespace};
  iovec body{&hello, sizeof(hello)};
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {};
  const msghdr message{
      .msg_iov = &body, .msg_iovlen = 1, .msg_control = control, .msg_controllen = sizeof(control)};
  cmsghdr* const header = CMSG_FIRSTHDR(&message);
  header->cmsg_len = CMSG_LEN(sizeof(int));
  header->cmsg_level = SOL_SOCKET;
  header->cmsg_type = SCM_RIGHTS;
  const int number = shared.get();
  std::memcpy(CMSG_DATA(header), &number, sizeof(number));
  const Descriptor connection(socket(AF_UNIX, SOCK_SEQPACKET, 0));
  REQUIRE(connect(connection.get(), address, size) == 0);
  REQUIRE(sendmsg(connection.get(), &message, 0) == sizeof(hello));

  std::vector<int> pids;
  for (const JoinedProcess& process : Listener(std::move(listening)).Wait(0)) pids.push_back(process.pid);
  return pids;
}

TEST_CASE("a process's pid is the one that it states, whatever the socket's credentials say") {
  CHECK(PidsAfter(getpid() + 1, OwnPidNamespace()) == std::vector{getpid() + 1});
}

TEST_CASE("a pid that means a group of processes is refused") {
  CHECK(PidsAfter(GENERATE(0, -1), OwnPidNamespace()).empty());
}

TEST_CASE("a pid of another namespace is refused") {
  CHECK(PidsAfter(getpid(), OwnPidNamespace() + 1).empty());
}

}  // namespace
}  // namespace stallwatch
