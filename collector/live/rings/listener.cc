#include "collector/live/rings/listener.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>

#include "proto/shared_memory_version.h"

namespace stallwatch {
namespace {

constexpr uint64_t kHelloTimeout = 10 * kSecond;

// Maps a process's shared memory, or returns null. The file must be sealed against shrinking, since reading
// beyond the end of a shortened file would raise SIGBUS in the collector.
std::shared_ptr<SharedProcess> Map(const Descriptor& file) {
  struct stat status{};
  const int seals = fcntl(file.get(), F_GET_SEALS);
  if (seals < 0 || (seals & F_SEAL_SHRINK) == 0 || fstat(file.get(), &status) != 0) return nullptr;
  if (status.st_size != sizeof(SharedProcess)) return nullptr;
  void* mapping = mmap(nullptr, sizeof(SharedProcess), PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (mapping == MAP_FAILED) return nullptr;
  return {static_cast<SharedProcess*>(mapping),
          [](SharedProcess* shared) { munmap(shared, sizeof(*shared)); }};
}

}  // namespace

bool Listener::ReceiveHello(const Descriptor& connection, JoinedProcess& process) {
  Hello& hello = process.hello;
  int numbers[Hello::kAttachments];
  std::ranges::fill(numbers, -1);
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof(numbers))] = {};
  iovec body{&hello, sizeof(hello)};
  msghdr message{
      .msg_iov = &body, .msg_iovlen = 1, .msg_control = control, .msg_controllen = CMSG_LEN(sizeof(numbers))};
  const ssize_t size = recvmsg(connection.get(), &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
  if (size < 0) return errno != EAGAIN;
  if (const cmsghdr* header = CMSG_FIRSTHDR(&message); header != nullptr && header->cmsg_type == SCM_RIGHTS) {
    std::memcpy(numbers, CMSG_DATA(header), header->cmsg_len - CMSG_LEN(0));
  }
  std::vector<Descriptor> received(std::begin(numbers), std::end(numbers));
  std::array<Descriptor, Hello::kAttachments> attached;
  for (size_t kind = 0, next = 0; kind < attached.size(); ++kind) {
    if ((hello.attached >> kind & 1) == 0) continue;
    attached[kind] = std::move(received[next]);
    ++next;
  }
  // The collector reads and signals this pid. A pid from another namespace would name an unrelated process
  // here.
  if (size != sizeof(Hello) || hello.version != kSharedMemoryVersion || hello.pid <= 0 ||
      hello.pid_namespace != pid_namespace_)
    return true;
  process.pid = hello.pid;
  process.shared = Map(attached[Hello::kSharedMemory]);
  process.memory = std::move(attached[Hello::kMemory]);
  process.standard_error = std::move(attached[Hello::kStderr]);
  process.rank_claim = std::move(attached[Hello::kRankClaim]);
  if (process.shared != nullptr && attached[Hello::kListener])
    sockets_.push_back(std::move(attached[Hello::kListener]));
  return true;
}

void Listener::AcceptWaiting(const Descriptor& socket) {
  while (Descriptor connection{accept4(socket.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK)}) {
    ucred peer{};
    socklen_t size = sizeof(peer);
    if (getsockopt(connection.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0 || peer.uid != geteuid())
      continue;
    awaiting_hello_.push_back({std::move(connection), NowNs() + kHelloTimeout});
  }
}

std::vector<JoinedProcess> Listener::Wait(uint64_t timeout_ns) {
  std::vector<pollfd> sockets;
  sockets.reserve(sockets_.size() + awaiting_hello_.size());
  for (const Descriptor& socket : sockets_) sockets.push_back({socket.get(), POLLIN});
  for (const Connection& connection : awaiting_hello_) sockets.push_back({connection.socket.get(), POLLIN});
  const timespec timeout{static_cast<time_t>(timeout_ns / kSecond),
                         static_cast<int64_t>(timeout_ns % kSecond)};
  if (ppoll(sockets.data(), sockets.size(), &timeout, nullptr) > 0) {
    for (const Descriptor& socket : sockets_) AcceptWaiting(socket);
    // While there is no free descriptor to accept with, the socket stays ready, and the loop would spin
    // without this sleep.
    if (errno == EMFILE || errno == ENFILE) nanosleep(&timeout, nullptr);
  }

  std::vector<JoinedProcess> joined;
  std::erase_if(awaiting_hello_, [&](const Connection& connection) {
    JoinedProcess process;
    if (!ReceiveHello(connection.socket, process)) return NowNs() > connection.deadline_ns;
    if (process.shared != nullptr) joined.push_back(std::move(process));
    return true;
  });
  return joined;
}

}  // namespace stallwatch
