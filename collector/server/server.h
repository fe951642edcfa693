// The server behind `stallwatch serve`: a gRPC service that joins the hosts of each job, and its optional
// metrics.
#pragma once

#include <absl/status/status.h>

#include <string>

namespace stallwatch {

// Every option but `listen` may be empty.
struct ServerOptions {
  std::string listen;
  std::string metrics;
  std::string token_file;
  std::string tls_certificate;
  std::string tls_key;
};

// Serves until SIGINT or SIGTERM arrives.
absl::Status Serve(const ServerOptions& options);

}  // namespace stallwatch
