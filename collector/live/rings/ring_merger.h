// Reads all of a process's rings as one stream, in the order of time.
//
// Threads that take turns at training each write to a ring of their own. Read one ring after the other, the
// end of one thread's step would come after the start of the next thread's.
#pragma once

#include <absl/functional/function_ref.h>

#include <cstdint>
#include <string>
#include <vector>

#include "proto/records.pb.h"
#include "proto/shared_memory.h"

namespace stallwatch {

class RingMerger {
 public:
  // The number that `Read` gives to the ring of untimed boundaries. The others are slots.
  static constexpr uint32_t kUntimedRing = SharedProcess::kMaxThreads;

  // Hands over each record with the number of its ring. Those that were written while it read wait for the
  // next call.
  void Read(SharedProcess& shared, absl::FunctionRef<void(pb::Record&, uint32_t ring)> take);

  uint64_t corrupt_records() const { return corrupt_records_; }

 private:
  struct Queue {
    std::string bytes;
    std::vector<size_t> ends;  // of the records in `bytes`
    size_t next = 0;           // the first that has not been handed over
    size_t overdue = 0;        // those before this have waited once, and need not wait again
    pb::Record head;
  };

  void Fill(Queue& queue, Ring& ring);
  // Parses the next record that is due into `head`. Returns whether there is one.
  bool Advance(Queue& queue, uint64_t horizon_ns);

  std::vector<Queue> queues_ = std::vector<Queue>(kUntimedRing + 1);
  uint64_t corrupt_records_ = 0;
};

}  // namespace stallwatch
