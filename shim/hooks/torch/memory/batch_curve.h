// Follows the bytes of each origin through one batch, in a fixed number of points.
//
// Each point is the highest state among an equal number of changes. When the points are used up, each pair
// gives way to the higher of the two, so the peak is never lost.
#pragma once

#include <cstdint>
#include <span>

#include "shim/hooks/torch/memory/memory_records.h"

namespace stallwatch::shim {

class BatchCurve {
 public:
  void Clear() {
    now_ = {};
    count_ = changes_ = halvings_ = 0;
  }

  // Adds to the state without making a point.
  void Include(wire::MemoryOrigin origin, bool is_fresh, int64_t bytes) {
    (is_fresh ? now_.fresh_bytes : now_.earlier_bytes)[static_cast<size_t>(origin)] += bytes;
    now_.total_bytes += bytes;
  }

  void Change(wire::MemoryOrigin origin, bool is_fresh, int64_t bytes) {
    Include(origin, is_fresh, bytes);
    if (changes_ >> halvings_ == std::size(points_)) Halve();
    const size_t place = changes_ >> halvings_;
    ++changes_;
    if (place == count_ || now_.total_bytes > points_[place].total_bytes) points_[place] = now_;
    count_ = place + 1;
  }

  std::span<const CurvePoint> points() const { return {points_, count_}; }

 private:
  void Halve() {
    count_ /= 2;
    ++halvings_;
    for (size_t place = 0; place < count_; ++place) {
      const CurvePoint* const pair = points_ + 2 * place;
      points_[place] = pair[pair[1].total_bytes > pair[0].total_bytes ? 1 : 0];
    }
  }

  CurvePoint now_{};
  size_t count_ = 0;
  uint64_t changes_ = 0;
  uint32_t halvings_ = 0;
  CurvePoint points_[96] = {};
};

}  // namespace stallwatch::shim
