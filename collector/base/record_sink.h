#pragma once

#include <cstdint>
#include <functional>

#include "proto/records.pb.h"

namespace stallwatch {

using RecordSink = std::function<void(const pb::Record&)>;

inline pb::Record NewRecord(uint32_t process, uint64_t time_ns) {
  pb::Record record;
  record.set_process(process);
  record.set_time_ns(time_ns);
  return record;
}

}  // namespace stallwatch
