#include "collector/live/rings/ring_merger.h"

#include <algorithm>

#include "collector/live/rings/ring_reader.h"

namespace stallwatch {

void RingMerger::Fill(Queue& queue, Ring& ring) {
  if (queue.next > 0) {
    const size_t taken_bytes = queue.ends[queue.next - 1];
    queue.bytes = queue.bytes.substr(taken_bytes);  // a copy, which gives back the memory of a burst
    queue.ends.erase(queue.ends.begin(), queue.ends.begin() + static_cast<ptrdiff_t>(queue.next));
    for (size_t& end : queue.ends) end -= taken_bytes;
    queue.next = 0;
  }
  queue.overdue = queue.ends.size();
  const bool is_intact = DrainRing(ring, [&](std::string_view record) {
    queue.bytes += record;
    queue.ends.push_back(queue.bytes.size());
  });
  if (!is_intact) ++corrupt_records_;
}

bool RingMerger::Advance(Queue& queue, uint64_t horizon_ns) {
  for (; queue.next < queue.ends.size(); ++queue.next) {
    const size_t begin = queue.next > 0 ? queue.ends[queue.next - 1] : 0;
    if (queue.head.ParseFromArray(queue.bytes.data() + begin,
                                  static_cast<int>(queue.ends[queue.next] - begin)))
      return queue.head.time_ns() <= horizon_ns || queue.next < queue.overdue;
    ++corrupt_records_;
  }
  return false;
}

void RingMerger::Read(SharedProcess& shared, absl::FunctionRef<void(pb::Record&, uint32_t)> take) {
  // A record after this time may depend on one that another thread writes once its own ring has been emptied.
  const uint64_t horizon_ns = NowNs();
  std::vector<uint32_t> ready;
  const auto open = [&](uint32_t number, Ring& ring) {
    Fill(queues_[number], ring);
    if (Advance(queues_[number], horizon_ns)) ready.push_back(number);
  };
  uint32_t slot = 0;
  for (SharedThread& thread : shared.UsedThreads()) {
    open(slot, thread.ring);
    ++slot;
  }
  open(kUntimedRing, shared.untimed_boundaries);

  while (!ready.empty()) {
    const auto earliest =
        std::ranges::min_element(ready, {}, [&](uint32_t number) { return queues_[number].head.time_ns(); });
    Queue& queue = queues_[*earliest];
    take(queue.head, *earliest);
    ++queue.next;
    if (!Advance(queue, horizon_ns)) ready.erase(earliest);
  }
}

}  // namespace stallwatch
