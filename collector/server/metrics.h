// Serves the steps, phases and open findings of a server's jobs at /metrics, for Prometheus.
#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <string>

#include "collector/server/access.h"
#include "collector/server/http_server.h"
#include "collector/server/joined_jobs.h"

namespace stallwatch {

struct MetricsEndpoint {
  // Unless `token` is empty, a scrape must give it as the password of basic authentication.
  static absl::StatusOr<MetricsEndpoint> Start(const JoinedJobs& jobs, ListenAddress address,
                                               const std::string& token);

  ListenAddress address;
  // The endpoint is served for as long as this object lives.
  std::unique_ptr<HttpServer> listener;
};

}  // namespace stallwatch
