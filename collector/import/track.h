// Helpers for asking what was going on at a given time in a profiler trace.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "collector/import/profiler_events.h"

namespace stallwatch {

// A Track holds a value that changes over time, and is Value() at first.
template <typename Value>
class Track {
 public:
  // Sets the value from `time_ns` on. A time before the last change counts as the time of that change.
  void Set(uint64_t time_ns, Value value) {
    if (time_ns <= changes_.back().time_ns) {
      changes_.back().value = value;
    } else if (value != changes_.back().value) {
      changes_.push_back({time_ns, value});
    }
  }

  Value At(uint64_t time_ns) const { return Find(time_ns)->value; }

  // Calls `visit(Interval, Value)` for the pieces of `whole` in which the value stays the same.
  template <typename Visit>
  void ForEachPiece(Interval whole, Visit visit) const {
    for (auto change = Find(whole.start_ns); whole.start_ns < whole.end_ns; ++change) {
      const uint64_t end_ns =
          change + 1 != changes_.end() ? std::min(change[1].time_ns, whole.end_ns) : whole.end_ns;
      visit(Interval{whole.start_ns, end_ns}, change->value);
      whole.start_ns = end_ns;
    }
  }

 private:
  struct Change {
    uint64_t time_ns;
    Value value;
  };

  auto Find(uint64_t time_ns) const {
    return std::ranges::upper_bound(changes_, time_ns, {}, &Change::time_ns) - 1;
  }

  std::vector<Change> changes_ = {{0, Value()}};
};

// Returns a track that is true during any of `events`, which must be sorted by start.
template <typename Event>
Track<bool> TrackOfUnion(const std::vector<Event>& events) {
  Track<bool> track;
  uint64_t end_ns = 0;
  for (const Interval& event : events) {
    end_ns = std::max(end_ns, event.end_ns);
    track.Set(event.start_ns, true);
    track.Set(end_ns, false);
  }
  return track;
}

// Returns those of `events`, which must be sorted by start, that start within `interval`.
template <typename Event>
std::span<const Event> StartingIn(const std::vector<Event>& events, const Interval& interval) {
  const auto first = [&](uint64_t time_ns) {
    return std::ranges::partition_point(events, [&](const Event& event) { return event.start_ns < time_ns; });
  };
  return {first(interval.start_ns), first(std::max(interval.start_ns, interval.end_ns))};
}

}  // namespace stallwatch
