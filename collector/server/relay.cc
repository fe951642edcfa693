#include "collector/server/relay.h"

#include <sys/socket.h>

#include <optional>

#include "collector/server/access.h"
#include "collector/server/client.h"
#include "proto/hosts.h"

namespace stallwatch {

void Relay(const std::string& server, const std::string& token_file, const std::string& tls_ca) {
  std::optional<HostClient> client;
  std::string bytes(kLargestHostMessage, '\0');
  pb::HostUpdate update;
  for (;;) {
    const ssize_t size = recv(kRelayDescriptor, bytes.data(), bytes.size(), 0);
    if (size <= 0 || !update.ParseFromArray(bytes.data(), static_cast<int>(size))) return;
    pb::ServerReply reply;
    if (!client) {
      const absl::StatusOr<std::string> token = ReadToken(token_file);
      const absl::StatusOr<std::string> certificates = ReadPem(tls_ca);
      if (token.ok() && certificates.ok()) client.emplace(server, *token, *certificates);
      reply.set_problem(std::string((token.ok() ? certificates : token).status().message()));
    }
    if (client) reply = client->Exchange(update);
    // After a failure the client is made anew, since a connection to a machine that has vanished would be
    // tried for many minutes.
    if (!reply.problem().empty()) client.reset();
    // The extra first byte keeps an empty reply from looking like a closed socket.
    const std::string answer = " " + reply.SerializeAsString();
    if (send(kRelayDescriptor, answer.data(), answer.size(), MSG_NOSIGNAL) < 0) return;
  }
}

}  // namespace stallwatch
