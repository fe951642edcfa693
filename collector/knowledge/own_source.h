// What stallwatch can see of a job that it watches itself. Its own traces do not repeat that.
#pragma once

#include <string>

#include "proto/records.pb.h"

namespace stallwatch {

inline pb::Source OwnSource(const std::string& version) {
  pb::Source source;
  source.set_name("stallwatch " + version);
  source.set_sees_whole_run(true);
  source.set_sees_other_processes(true);
  source.set_sees_loss(true);
  source.set_sees_collective_calls(true);
  source.set_sees_every_launch(true);
  return source;
}

}  // namespace stallwatch
