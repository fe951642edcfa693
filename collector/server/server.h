#pragma once

#include <absl/status/status.h>

#include <string>

namespace stallwatch {

// All but the first may be empty.
struct ServerOptions {
  std::string listen;
  std::string metrics;
  std::string token_file;
  std::string tls_certificate;
  std::string tls_key;
};

// Until SIGINT or SIGTERM.
absl::Status Serve(const ServerOptions& options);

}  // namespace stallwatch
