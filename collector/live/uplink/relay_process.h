// The collector's end of the relay, a child process that speaks gRPC to the server. With the relay in
// between, the collector links no gRPC and never waits for a network.
#pragma once

#include <absl/status/status.h>

#include <cstdint>
#include <optional>

#include "collector/base/file.h"
#include "collector/base/settings.h"
#include "proto/hosts.pb.h"

namespace stallwatch {

class RelayProcess {
 public:
  // Hands the update to the relay, which is started if it does not run. The relay ends when its socket
  // closes.
  absl::Status Send(const Settings& settings, const pb::HostUpdate& update);
  // Returns the reply to the last update, or nothing if none comes within `wait_ns`. The reply has a
  // `problem` if the server or the relay failed.
  std::optional<pb::ServerReply> Receive(uint64_t wait_ns);

 private:
  absl::Status Start(const Settings& settings);

  Descriptor socket_;
};

}  // namespace stallwatch
