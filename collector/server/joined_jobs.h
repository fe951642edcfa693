// All the jobs of a server. Any thread may call it.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include <list>
#include <mutex>
#include <string>

#include "collector/server/input_file.h"
#include "collector/server/joined_job.h"

namespace stallwatch {

class JoinedJobs {
 public:
  absl::StatusOr<pb::ServerReply> Add(const pb::HostUpdate& update);
  // Returns what is to be printed.
  std::string Checkup();
  // The latest with each id.
  void ForEach(absl::FunctionRef<void(const JoinedJob&)> visit) const;

 private:
  mutable std::mutex mutex_;
  std::list<JoinedJob> jobs_;
  InputFile input_file_;
};

}  // namespace stallwatch
