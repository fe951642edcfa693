#include "collector/live/uplink/relay_process.h"

#include <absl/strings/str_cat.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "collector/base/spawn.h"
#include "proto/hosts.h"
#include "proto/shared_memory.h"

namespace stallwatch {

absl::Status RelayProcess::Start(const Settings& settings) {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0)
    return ErrnoError("cannot make a socket");
  Descriptor ours(ends[0]);
  const Descriptor theirs(ends[1]);
  std::error_code error;
  const std::filesystem::path folder = std::filesystem::read_symlink("/proc/self/exe", error).parent_path();
  const std::string program = folder / kHostsProgram;
  // The relay must not inherit standard error, or it would hold the job's pipe open.
  const absl::StatusOr<pid_t> child =
      Spawn({program, "relay", settings.server, settings.token_file, settings.tls_ca},
            {.redirections = {{theirs.get(), kRelayDescriptor}}, .null_descriptors = {STDERR_FILENO}});
  if (!child.ok())
    return absl::UnavailableError(absl::StrCat("cannot start ", program, ": ", child.status().message()));
  socket_ = std::move(ours);
  return absl::OkStatus();
}

absl::Status RelayProcess::Send(const Settings& settings, const pb::HostUpdate& update) {
  if (!socket_) {
    if (absl::Status status = Start(settings); !status.ok()) return status;
  }
  const std::string bytes = update.SerializeAsString();
  if (send(socket_.get(), bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL) > 0)
    return absl::OkStatus();
  const absl::Status status = ErrnoError("cannot write to the relay");
  socket_ = Descriptor();
  return status;
}

std::optional<pb::ServerReply> RelayProcess::Receive(uint64_t wait_ns) {
  pollfd readable{socket_.get(), POLLIN, 0};
  if (!socket_ || poll(&readable, 1, static_cast<int>(wait_ns / kMillisecond)) <= 0) return std::nullopt;
  // The relay puts one extra byte before each reply, so that an empty reply does not look like a closed
  // socket.
  const ssize_t waiting = recv(socket_.get(), nullptr, 0, MSG_DONTWAIT | MSG_PEEK | MSG_TRUNC);
  std::string bytes(std::clamp<ssize_t>(waiting, 1, kLargestHostMessage + 1), '\0');
  const ssize_t size = recv(socket_.get(), bytes.data(), bytes.size(), MSG_DONTWAIT);
  pb::ServerReply reply;
  if (size <= 0 || !reply.ParseFromArray(bytes.data() + 1, static_cast<int>(size) - 1)) {
    socket_ = Descriptor();
    reply.set_problem("the relay has ended");
  }
  return reply;
}

}  // namespace stallwatch
