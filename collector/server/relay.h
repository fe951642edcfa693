// The relay, which runs as a collector's child and makes its gRPC calls for it.
#pragma once

#include <string>

namespace stallwatch {

// Passes a collector's updates to `server` and its replies back, until the collector has gone.
void Relay(const std::string& server, const std::string& token_file, const std::string& tls_ca);

}  // namespace stallwatch
