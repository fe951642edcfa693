// One host's calls to a server.
#pragma once

#include <memory>
#include <string>

#include "proto/hosts.pb.h"

namespace stallwatch {

class HostClient {
 public:
  // With no `trusted_certificates` there is no TLS, and `token` may be empty too.
  HostClient(const std::string& server, std::string token, const std::string& trusted_certificates);
  ~HostClient();

  // A failure is the reply's `problem`.
  pb::ServerReply Exchange(const pb::HostUpdate& update) const;

 private:
  struct Connection;

  std::unique_ptr<Connection> connection_;
  std::string token_;
};

}  // namespace stallwatch
