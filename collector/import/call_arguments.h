// Reads an operator's arguments as the profiler writes them with `record_shapes=True`.
#pragma once

#include <string_view>

#include "proto/work.pb.h"

namespace stallwatch {

// `text` is as HostEvent::arguments has it. If it is malformed, the call gets no arguments.
void AddProfiledArguments(std::string_view text, pb::Work::Call& call);

}  // namespace stallwatch
