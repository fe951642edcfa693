// Reads all of a process's rings as one stream, in the order of time.
//
// Each thread writes to a ring of its own, and threads may take turns at training. If the rings were read one
// after the other, the end of one thread's step could come after the start of the next thread's. Each ring is
// therefore emptied into a queue, and the queues are merged by the times of their first records.
//
// The job goes on writing meanwhile, so a ring that is emptied late can hold a record that follows one which
// an earlier ring received too late. To keep those two in order, a record that is newer than the start of the
// call stays queued until the next call. It waits only once, so that a corrupt time cannot block its queue.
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
  // `Read` gives this number to the ring of untimed boundaries. Every other ring has the number of its
  // thread's slot.
  static constexpr uint32_t kUntimedRing = SharedProcess::kMaxThreads;

  // Passes each record that is due to `take`, with the number of its ring.
  void Read(SharedProcess& shared, absl::FunctionRef<void(pb::Record&, uint32_t ring)> take);

  uint64_t corrupt_records() const { return corrupt_records_; }

 private:
  struct Queue {
    std::string bytes;
    std::vector<size_t> ends;  // where each record in `bytes` ends
    size_t next = 0;           // the first record that has not been passed on
    size_t overdue = 0;        // the records before this one have waited once, and do not wait again
    pb::Record head;
  };

  // Drops the records that have been passed on, and appends those that wait in the ring.
  void Fill(Queue& queue, Ring& ring);
  // Parses the queue's next record into `head`, skipping corrupt ones. Returns whether there is one and it is
  // due.
  bool Advance(Queue& queue, uint64_t horizon_ns);

  std::vector<Queue> queues_ = std::vector<Queue>(kUntimedRing + 1);
  uint64_t corrupt_records_ = 0;
};

}  // namespace stallwatch
