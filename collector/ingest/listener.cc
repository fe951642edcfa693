#include "collector/ingest/listener.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

namespace stallwatch {
namespace {

constexpr uint64_t kLongestWaitForHello = 10 * kSecond;

// Only a file that cannot shrink is safe to read: a shorter one would raise SIGBUS.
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

// Returns false while nothing has arrived. Leaves `process.shared` null if what arrived is no Hello.
bool ReceiveHello(const Descriptor& connection, JoinedProcess& process) {
  int numbers[2] = {-1, -1};
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof(numbers))] = {};
  iovec body{&process.hello, sizeof(process.hello)};
  msghdr message{
      .msg_iov = &body, .msg_iovlen = 1, .msg_control = control, .msg_controllen = sizeof(control)};
  const ssize_t size = recvmsg(connection.get(), &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
  if (size < 0) return errno != EAGAIN;
  if (const cmsghdr* header = CMSG_FIRSTHDR(&message); header != nullptr && header->cmsg_type == SCM_RIGHTS) {
    std::memcpy(numbers, CMSG_DATA(header), header->cmsg_len - CMSG_LEN(0));
  }
  const Descriptor shared(numbers[0]);
  process.memory = Descriptor(numbers[1]);
  if (size == sizeof(Hello) && process.hello.version == kSharedMemoryVersion) process.shared = Map(shared);
  return true;
}

}  // namespace

void Listener::AcceptWaiting() {
  while (Descriptor connection{accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK)}) {
    ucred peer{};
    socklen_t size = sizeof(peer);
    if (getsockopt(connection.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0 || peer.uid != geteuid())
      continue;
    awaiting_hello_.push_back({std::move(connection), peer.pid, NowNs() + kLongestWaitForHello});
  }
}

std::vector<JoinedProcess> Listener::Wait(uint64_t timeout_ns) {
  std::vector<pollfd> sockets = {{.fd = socket_.get(), .events = POLLIN}};
  for (const Connection& connection : awaiting_hello_) sockets.push_back({connection.socket.get(), POLLIN});
  const timespec timeout{static_cast<time_t>(timeout_ns / kSecond),
                         static_cast<int64_t>(timeout_ns % kSecond)};
  if (ppoll(sockets.data(), sockets.size(), &timeout, nullptr) > 0) {
    AcceptWaiting();
    // The socket stays ready while there is no descriptor to accept with, and we would spin.
    if (errno == EMFILE || errno == ENFILE) nanosleep(&timeout, nullptr);
  }

  std::vector<JoinedProcess> joined;
  std::erase_if(awaiting_hello_, [&](const Connection& connection) {
    JoinedProcess process;
    process.pid = connection.pid;
    if (!ReceiveHello(connection.socket, process)) return NowNs() > connection.deadline_ns;
    if (process.shared != nullptr) joined.push_back(std::move(process));
    return true;
  });
  return joined;
}

}  // namespace stallwatch
