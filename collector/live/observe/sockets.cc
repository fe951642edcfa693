#include "collector/live/observe/sockets.h"

#include <absl/functional/function_ref.h>
#include <absl/strings/match.h>
#include <absl/strings/str_split.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/rtnetlink.h>
#include <linux/sock_diag.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <algorithm>
#include <cstring>
#include <fstream>

#include "collector/base/phases.h"
#include "collector/live/observe/kernel_files.h"
#include "collector/live/observe/proc.h"

namespace stallwatch {
namespace {

// These are the kernel's numbers for two states of TCP. Connections in TIME_WAIT are not listed, since they
// linger in great numbers and have no owner.
constexpr int kTimeWait = 6;
constexpr int kListening = 10;

tcp_info InfoIn(const nlmsghdr& header) {
  tcp_info info{};
  const auto* attribute =
      reinterpret_cast<const rtattr*>(static_cast<const inet_diag_msg*>(NLMSG_DATA(&header)) + 1);
  for (int left = static_cast<int>(NLMSG_PAYLOAD(&header, sizeof(inet_diag_msg))); RTA_OK(attribute, left);
       attribute = RTA_NEXT(attribute, left)) {
    if (attribute->rta_type == INET_DIAG_INFO)
      std::memcpy(&info, RTA_DATA(attribute), std::min<size_t>(RTA_PAYLOAD(attribute), sizeof(info)));
  }
  return info;
}

// Asks the kernel, through sock_diag(7), for every TCP socket of one address family in this network
// namespace.
void ListSockets(uint8_t family, absl::FunctionRef<void(const inet_diag_msg&, const nlmsghdr&)> take) {
  const Descriptor kernel(socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_SOCK_DIAG));
  struct {
    nlmsghdr header;
    inet_diag_req_v2 body;
  } request{};
  request.header = {.nlmsg_len = sizeof(request),
                    .nlmsg_type = SOCK_DIAG_BY_FAMILY,
                    .nlmsg_flags = NLM_F_REQUEST | NLM_F_DUMP};
  request.body = {.sdiag_family = family,
                  .sdiag_protocol = IPPROTO_TCP,
                  .idiag_ext = 1 << (INET_DIAG_INFO - 1),
                  .idiag_states = ~(1U << kTimeWait)};
  if (!kernel || send(kernel.get(), &request, sizeof(request), 0) < 0) return;
  alignas(nlmsghdr) char answer[32 << 10];
  while (true) {
    ssize_t left = recv(kernel.get(), answer, sizeof(answer), 0);
    if (left <= 0) return;
    for (const auto* header = reinterpret_cast<const nlmsghdr*>(answer); NLMSG_OK(header, left);
         header = NLMSG_NEXT(header, left)) {
      if (header->nlmsg_type != SOCK_DIAG_BY_FAMILY || header->nlmsg_len < NLMSG_SPACE(sizeof(inet_diag_msg)))
        return;
      take(*static_cast<const inet_diag_msg*>(NLMSG_DATA(header)), *header);
    }
  }
}

}  // namespace

std::vector<TcpSocket> ListTcpSockets(std::span<const int> pids) {
  absl::flat_hash_map<uint64_t, int> owners;
  for (const int pid : pids) {
    for (const uint64_t inode : SocketInodes(pid)) owners.try_emplace(inode, pid);
  }
  std::vector<TcpSocket> sockets;
  const auto add = [&](const inet_diag_msg& socket, const nlmsghdr& header) {
    const auto owner = owners.find(socket.idiag_inode);
    if (owner == owners.end()) return;
    const tcp_info info = InfoIn(header);
    sockets.push_back({.pid = owner->second,
                       .inode = socket.idiag_inode,
                       .listens = socket.idiag_state == kListening,
                       .has_backlog = socket.idiag_wqueue > 0,
                       .sent_bytes = info.tcpi_bytes_acked,
                       .received_bytes = info.tcpi_bytes_received});
  };
  if (!owners.empty()) {
    ListSockets(AF_INET, add);
    ListSockets(AF_INET6, add);
  }
  return sockets;
}

bool ListensOnUnixSocket(int pid) {
  constexpr size_t kFlags = 3, kInode = 6, kPath = 7;  // columns of /proc/net/unix
  constexpr absl::string_view kAcceptsConnections = "00010000";
  const std::vector<uint64_t> inodes = SocketInodes(pid);
  std::ifstream table(ProcPath(pid, "net/unix"));
  for (std::string line; std::getline(table, line);) {
    const std::vector<absl::string_view> fields = absl::StrSplit(line, ' ', absl::SkipEmpty());
    if (fields.size() <= kPath || fields[kFlags] != kAcceptsConnections) continue;
    // An `@` marks a socket with no path. `multiprocessing` passes descriptors through a socket in a folder
    // named pymp-*. Neither makes the process a server.
    const bool is_internal = fields[kPath][0] == '@' || absl::StrContains(line, "/pymp-");
    if (!is_internal && std::ranges::count(inodes, ToNumber(fields[kInode])) > 0) return true;
  }
  return false;
}

void UploadMeter::NoteBackground(std::span<const TcpSocket> sockets) {
  background_.clear();
  for (const TcpSocket& socket : sockets) {
    // The kernel counts the opening of a connection as one byte.
    if (socket.sent_bytes > 1 || socket.received_bytes > 1) background_.insert(socket.inode);
  }
}

UploadMeter::Traffic UploadMeter::Take(std::span<const TcpSocket> sockets) {
  Traffic traffic;
  for (const TcpSocket& socket : sockets) {
    const auto known = last_.find(socket.inode);
    if (known == last_.end()) continue;
    const TcpSocket& before = known->second;
    const uint64_t sent_bytes = SaturatingSub(socket.sent_bytes, before.sent_bytes);
    if (background_.contains(socket.inode) && !(socket.has_backlog && before.has_backlog)) {
      traffic.background_bytes += sent_bytes;
      continue;
    }
    traffic.sent_bytes += sent_bytes;
    traffic.received_bytes += SaturatingSub(socket.received_bytes, before.received_bytes);
  }
  last_.clear();
  for (const TcpSocket& socket : sockets) last_[socket.inode] = socket;
  return traffic;
}

}  // namespace stallwatch
