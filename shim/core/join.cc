#include "shim/core/join.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "proto/shared_memory.h"
#include "shim/core/complaint.h"
#include "shim/core/spawn.h"

namespace stallwatch::shim {
namespace {

// A name in the abstract namespace, which leaves no file behind.
struct Address {
  template <typename... Arguments>
  static Address Named(const char* format, Arguments... arguments) {
    Address address;
    char* name = address.storage.sun_path + 1;
    const size_t room = sizeof(address.storage.sun_path) - 1;
    const int prefix = std::snprintf(name, room, "stallwatch-%u-%u-", kSharedMemoryVersion, geteuid());
    std::snprintf(name + prefix, room - prefix, format, arguments...);
    address.size = offsetof(sockaddr_un, sun_path) + 1 + std::strlen(name);
    return address;
  }
  const sockaddr* Get() const { return reinterpret_cast<const sockaddr*>(&storage); }

  sockaddr_un storage{.sun_family = AF_UNIX, .sun_path = {}};
  socklen_t size = 0;
};

constinit Address joined_address;
constinit Hello hello;

struct Ancestor {
  int parent = 0;
  Address address;
};

// The start time is in the name, so that a reused pid cannot lead to another job.
Ancestor Describe(int pid) {
  char text[1024];
  std::snprintf(text, sizeof(text), "/proc/%d/stat", pid);
  const int file = open(text, O_RDONLY | O_CLOEXEC);
  const ssize_t size = file < 0 ? 0 : read(file, text, sizeof(text) - 1);
  if (file >= 0) close(file);
  text[size > 0 ? size : 0] = '\0';

  constexpr int kParentField = 4;
  constexpr int kStartTimeField = 22;
  int parent = 0;
  const char* field = std::strrchr(text, ')');
  for (int number = 3; field != nullptr && number <= kStartTimeField; ++number) {
    field = std::strchr(field + 1, ' ');
    if (field != nullptr && number == kParentField)
      parent = static_cast<int>(std::strtol(field, nullptr, 10));
  }
  return {parent, Address::Named("%d-%llu", pid, field != nullptr ? std::strtoull(field, nullptr, 10) : 0)};
}

int OpenSocket() { return socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0); }

bool SendHello(int connection, int shared_memory) {
  const int descriptors[] = {shared_memory, open("/proc/self/mem", O_RDONLY | O_CLOEXEC)};
  const size_t bytes = sizeof(int) * (descriptors[1] >= 0 ? 2 : 1);
  hello.time_ns = NowNs();
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof(descriptors))] = {};
  iovec body{&hello, sizeof(hello)};
  msghdr message{};
  message.msg_iov = &body;
  message.msg_iovlen = 1;
  message.msg_control = control;
  message.msg_controllen = CMSG_SPACE(bytes);
  cmsghdr* header = CMSG_FIRSTHDR(&message);
  header->cmsg_level = SOL_SOCKET;
  header->cmsg_type = SCM_RIGHTS;
  header->cmsg_len = CMSG_LEN(bytes);
  std::memcpy(CMSG_DATA(header), descriptors, bytes);
  const bool sent = sendmsg(connection, &message, MSG_NOSIGNAL) == sizeof(hello);
  if (descriptors[1] >= 0) close(descriptors[1]);
  return sent;
}

// Anyone can bind an abstract name, and the Hello opens our memory.
bool IsSameUser(int connection) {
  ucred peer{};
  socklen_t size = sizeof(peer);
  if (getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) return false;
  if (peer.uid != geteuid()) errno = EPERM;
  return peer.uid == geteuid();
}

bool Join(const Address& address, int shared_memory) {
  const int connection = OpenSocket();
  if (connection < 0) return false;
  const bool joined = connect(connection, address.Get(), address.size) == 0 && IsSameUser(connection) &&
                      SendHello(connection, shared_memory);
  close(connection);
  if (joined) joined_address = address;
  return joined;
}

// Hellos that a stopped collector leaves unread count against the user's descriptor limit. Once that is
// reached, the job cannot pass descriptors either, as a DataLoader's workers do with each batch.
int Backlog() {
  rlimit descriptors{};
  getrlimit(RLIMIT_NOFILE, &descriptors);
  return static_cast<int>(std::min<rlim_t>(descriptors.rlim_cur / 8, SOMAXCONN));
}

// We listen and the collector inherits the socket, so nobody waits for it to start.
bool StartAndJoin(const Address& address, int shared_memory) {
  const int listener = OpenSocket();
  if (listener < 0) return false;
  bool joined = false;
  if (bind(listener, address.Get(), address.size) == 0) {
    joined = listen(listener, Backlog()) == 0 && Join(address, shared_memory) && SpawnCollector(listener);
  } else {
    // Another rank has just bound it, and is about to listen.
    for (int attempt = 0; attempt < 50 && !(joined = Join(address, shared_memory)); ++attempt) usleep(1000);
  }
  close(listener);
  return joined;
}

int32_t RankFromLauncher() {
  for (const char* name : {"RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "LOCAL_RANK", "SLURM_PROCID"}) {
    const char* value = std::getenv(name);
    char* end = nullptr;
    const int64_t rank = value != nullptr ? std::strtol(value, &end, 10) : kNoRank;
    if (rank >= 0 && rank <= INT32_MAX && end != value && *end == '\0') return static_cast<int32_t>(rank);
  }
  return kNoRank;
}

// Under srun or mpirun the ranks have no watched ancestor, so they meet at a name that only their job has.
Address MeetingPlace(const Ancestor& self) {
  if (hello.rank == kNoRank) return self.address;
  const char* host = std::getenv("MASTER_ADDR");
  const char* port = std::getenv("MASTER_PORT");
  if (host != nullptr && port != nullptr) return Address::Named("%s@%s", port, host);
  // A step of one task is a shell, in which several jobs may run.
  const char* tasks = std::getenv("SLURM_STEP_NUM_TASKS");
  const char* job = std::getenv("SLURM_JOB_ID");
  const char* step = std::getenv("SLURM_STEP_ID");
  if (const char* name = std::getenv("PMIX_NAMESPACE")) return Address::Named("pmix-%s", name);
  if (std::getenv("PMI_RANK") != nullptr) return Describe(self.parent).address;
  if (tasks != nullptr && job != nullptr && step != nullptr && std::strcmp(tasks, "1") != 0)
    return Address::Named("slurm-%s.%s", job, step);
  return self.address;
}

}  // namespace

bool JoinCollector(int shared_memory) {
  hello.rank = RankFromLauncher();
  const Ancestor self = Describe(getpid());
  for (Ancestor ancestor = self;; ancestor = Describe(ancestor.parent)) {
    if (Join(ancestor.address, shared_memory)) return true;
    if (ancestor.parent <= 0) break;
  }
  if (StartAndJoin(MeetingPlace(self), shared_memory)) return true;
  HoldComplaint("not watching: cannot reach the collector: %s", std::strerror(errno));
  return false;
}

bool RejoinCollector(int shared_memory) {
  hello.parent_pid = getppid();
  if (Join(joined_address, shared_memory)) return true;
  HoldComplaint("not watching this forked process: the collector has ended or does not answer");
  return false;
}

// Not by its pid, which lives on as a zombie where a container has nothing to reap it.
bool CollectorIsGone() {
  const int saved_errno = errno;
  const int connection = OpenSocket();
  const bool is_gone = connection >= 0 &&
                       connect(connection, joined_address.Get(), joined_address.size) != 0 &&
                       errno == ECONNREFUSED;
  if (connection >= 0) close(connection);
  errno = saved_errno;
  return is_gone;
}

}  // namespace stallwatch::shim
