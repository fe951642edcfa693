// The way in which the stand-in's ranks meet: each posts a message to its own mailbox in shared memory, and
// reads those of the others. Nothing blocks, since the scheduler polls under its lock.
//
// A rank posts message n+1 only after reading everyone's message n. By the time it can post n+2, all have
// posted n+1 and are done with n, so two slots in a mailbox are enough.
#pragma once

#include <array>
#include <atomic>
#include <span>
#include <vector>

#include "core/work.h"

namespace fake_gpu {

struct Message {
  std::atomic<uint64_t> sequence;  // stored last, which publishes the rest
  uint64_t signature;
  Nanos arrival;
  Nanos cost;
  alignas(8) std::array<char, kDataLimit> data;
};

using Mailbox = std::array<Message, 2>;

// A Channel is one rank's end of an ordered series of exchanges among fixed members.
struct Channel {
  Mailbox* mine = nullptr;
  std::vector<Mailbox*> members;
  std::atomic<uint64_t> issued = 0;
  std::atomic<uint64_t> finished = 0;
  Nanos free_at = 0;
};

class Exchange {
 public:
  // Takes the channel's next turn. Members whose signatures differ wait for ever, as real ranks do.
  Exchange(Channel& channel, uint64_t signature, Nanos cost)
      : channel_(channel), sequence_(++channel.issued), signature_(signature), cost_(cost) {}

  // Posts `data` when its turn comes. Returns the end once all have posted, and until then kUnknown.
  Nanos Poll(Nanos arrival, std::span<const char> data);

  // The data is valid from a successful Poll until Finish.
  const char* DataOf(size_t member) const { return SlotIn(*channel_.members[member]).data.data(); }
  void Finish() { channel_.finished = sequence_; }

 private:
  Message& SlotIn(Mailbox& mailbox) const { return mailbox[sequence_ % 2]; }

  Channel& channel_;
  uint64_t sequence_;
  uint64_t signature_;
  Nanos cost_;
};

}  // namespace fake_gpu
