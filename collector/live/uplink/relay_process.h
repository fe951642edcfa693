// The child that speaks gRPC for the collector, which so needs no such library and never waits for a network.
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
  // Starts it if it does not run. It ends when its socket closes.
  absl::Status Send(const Settings& settings, const pb::HostUpdate& update);
  // One for each update, with a `problem` if the server or the relay failed.
  std::optional<pb::ServerReply> Receive(uint64_t wait_ns);

 private:
  absl::Status Start(const Settings& settings);

  Descriptor socket_;
};

}  // namespace stallwatch
