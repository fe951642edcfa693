// The Prometheus endpoint of a server.
#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <string>

#include "collector/server/access.h"
#include "collector/server/http_server.h"
#include "collector/server/joined_jobs.h"

namespace stallwatch {

struct MetricsEndpoint {
  // A `token` is the password of basic authentication.
  static absl::StatusOr<MetricsEndpoint> Start(const JoinedJobs& jobs, ListenAddress address,
                                               const std::string& token);

  ListenAddress address;
  std::unique_ptr<HttpServer> listener;  // it serves while this lives
};

}  // namespace stallwatch
