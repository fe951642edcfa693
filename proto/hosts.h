// What a collector and its relay must agree on. They exchange a pb.HostUpdate and a pb.ServerReply, a
// datagram each.
#pragma once

#include <cstddef>

namespace stallwatch {

inline constexpr const char* kHostsProgram = "stallwatch-hosts";
inline constexpr int kRelayDescriptor = 3;
// Within what a socket takes at once by default. The server refuses a larger message.
inline constexpr size_t kLargestHostMessage = 160 << 10;

}  // namespace stallwatch
