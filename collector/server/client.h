// The gRPC client by which one host calls the server.
#pragma once

#include <memory>
#include <string>

#include "proto/hosts.pb.h"

namespace stallwatch {

class HostClient {
 public:
  // If `trusted_certificates` is empty, the client does not use TLS. If `token` is empty, it sends none.
  HostClient(const std::string& server, std::string token, const std::string& trusted_certificates);
  ~HostClient();

  // Sends the update and waits for the reply, whose `problem` describes any failure.
  pb::ServerReply Exchange(const pb::HostUpdate& update) const;

 private:
  struct Connection;

  std::unique_ptr<Connection> connection_;
  std::string token_;
};

}  // namespace stallwatch
