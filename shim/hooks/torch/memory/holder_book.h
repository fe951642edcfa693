// Sums the live blocks by their holder, and knows what each holder had at its allocator's peak.
//
// Copying all sums at each new peak would cost too much, since a forward pass makes one at nearly every
// block. So a peak is only given a number. A holder saves its sums when it is first changed after that, and
// one that has not been changed still has the sums of the peak. Blocks grow old in the same way: a holder
// clears its fresh bytes when it is first changed in another batch.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "proto/wire.h"

namespace stallwatch::shim {

struct HolderKey {
  bool operator==(const HolderKey&) const = default;

  uint64_t stack;
  uint16_t module;  // as module_names.h numbers them
  uint8_t pool;
  wire::MemoryOrigin origin;
};

struct Amount {
  uint64_t bytes;
  uint64_t fresh_bytes;   // This part is of the current batch.
  uint64_t recent_bytes;  // This part is of the batch before.
  uint64_t blocks;
};

// Names the moment at which an allocator was last at its peak.
struct PeakMark {
  uint64_t number;
  uint32_t batch;
};

class Holder {
 public:
  Holder() = default;
  explicit Holder(const HolderKey& key) : key_(key) {}

  // `age` is the number of batches that have ended since the block was allocated.
  void Count(int64_t bytes, uint32_t age, uint32_t batch, const PeakMark& peak) {
    // These copies would double the cost of a block, so they are made only when they change something.
    if (saved_peak_ != peak.number) {
      at_peak_ = In(peak.batch);
      saved_peak_ = peak.number;
    }
    if (batch_ != batch) {
      now_ = In(batch);
      batch_ = batch;
    }
    now_.bytes += bytes;
    now_.fresh_bytes += age == 0 ? bytes : 0;
    now_.recent_bytes += age == 1 ? bytes : 0;
    now_.blocks += bytes > 0 ? 1 : -1;
  }

  // Returns the present sums, as they count in that batch.
  Amount In(uint32_t batch) const {
    if (batch == batch_) return now_;
    return {.bytes = now_.bytes,
            .recent_bytes = batch == batch_ + 1 ? now_.fresh_bytes : 0,
            .blocks = now_.blocks};
  }
  Amount At(const PeakMark& peak) const { return saved_peak_ == peak.number ? at_peak_ : In(peak.batch); }

  const HolderKey& key() const { return key_; }
  bool goes_backward() const { return goes_backward_; }
  void NoteFreeInBackward() { goes_backward_ = true; }

 private:
  HolderKey key_{};
  Amount now_{};
  Amount at_peak_{};
  uint64_t saved_peak_ = 0;
  uint32_t batch_ = 0;
  bool goes_backward_ = false;
};

// All zeros is an empty book.
class HolderBook {
 public:
  static constexpr uint32_t kMaxHolders = 8192;
  // This room is kept for the holders that have neither a stack nor a module, which take the blocks of any
  // other that has no room.
  static constexpr uint32_t kReservedHolders = 1024;

  Holder& operator[](uint32_t number) { return holders_[number - 1]; }
  std::span<const Holder> all() const { return {holders_, count_}; }

  // Returns the number of the holder with that key, which is added if it is new. Returns 0 if it has no room.
  uint32_t Find(const HolderKey& key) {
    uint16_t& number = numbers_[PlaceOf(key)];
    if (number != 0) [[likely]] {
      return number;
    }
    const bool is_plain = key.stack == 0 && key.module == 0;
    if (count_ - spare_count_ >= kMaxHolders - (is_plain ? 0 : kReservedHolders)) return 0;
    number = spare_count_ > 0 ? spare_[--spare_count_] : ++count_;
    holders_[number - 1] = Holder(key);
    return number;
  }

  // Frees the room of the holders for which `is_needed` is false. Generated code brings new stacks without
  // end, and most of those hold nothing for long.
  template <typename IsNeeded>
  void Sweep(IsNeeded is_needed) {
    std::ranges::fill(numbers_, 0);
    spare_count_ = 0;
    for (uint32_t number = 1; number <= count_; ++number) {
      if (is_needed(holders_[number - 1])) {
        numbers_[PlaceOf(holders_[number - 1].key())] = number;
      } else {
        holders_[number - 1] = {};
        spare_[spare_count_++] = number;
      }
    }
  }

  void Clear() {
    if (count_ > 0) std::ranges::fill(numbers_, 0);
    count_ = spare_count_ = 0;
  }

 private:
  size_t PlaceOf(const HolderKey& key) const {
    const uint64_t rest = uint64_t{key.module} << 16 | key.pool << 8 | static_cast<uint8_t>(key.origin);
    size_t place = (((key.stack ^ rest) * 0x9E3779B97F4A7C15) >> 40) % std::size(numbers_);
    while (numbers_[place] != 0 && holders_[numbers_[place] - 1].key() != key)
      place = (place + 1) % std::size(numbers_);
    return place;
  }

  uint32_t count_ = 0;
  uint32_t spare_count_ = 0;
  Holder holders_[kMaxHolders] = {};
  uint16_t numbers_[2 * kMaxHolders] = {};
  uint16_t spare_[kMaxHolders] = {};
};

}  // namespace stallwatch::shim
