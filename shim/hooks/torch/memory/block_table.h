// Finds a live block of PyTorch's memory by its address.
//
// The table starts small, so that a small job touches few pages, and doubles up to a fixed size. Its memory
// is mapped, since malloc may be what has run out. Only MayHold may be called without the caller's lock.
#pragma once

#include <sys/mman.h>

#include <atomic>
#include <cstdint>
#include <optional>
#include <span>

namespace stallwatch::shim {

struct Block {
  uint64_t address;
  uint64_t bytes;
  uint32_t holder;
  uint32_t batch;
};

class BlockTable {
 public:
  static constexpr size_t kMaxPlaces = 1 << 18;
  static constexpr size_t kMaxBlocks = kMaxPlaces / 4 * 3;

  size_t size() const { return size_; }

  // Returns false only for an address that is surely not in the table.
  bool MayHold(uint64_t address) const { return filter_[FilterPlace(address)].load(kRelaxed) != 0; }

  // Makes sure that the next Add has a place, or returns false. This may change errno.
  bool MakeRoom() {
    if (size_ < places_.size() / 2) [[likely]] {
      return true;
    }
    return (places_.size() < kMaxPlaces && Grow()) || size_ < places_.size() / 4 * 3;
  }

  // The block's address must not be in the table.
  void Add(const Block& block) {
    places_[PlaceOf(block.address)] = block;
    ++size_;
    AddToFilter(block.address, 1);
  }

  std::optional<Block> Remove(uint64_t address) {
    if (!MayHold(address)) return std::nullopt;
    size_t gap = PlaceOf(address);
    const Block block = places_[gap];
    if (block.address == 0) return std::nullopt;
    // A search ends at an empty place, so each later block whose search passes the gap moves into it.
    const size_t mask = places_.size() - 1;
    for (size_t next = (gap + 1) & mask; places_[next].address != 0; next = (next + 1) & mask) {
      if (((next - Hash(places_[next].address)) & mask) < ((next - gap) & mask)) continue;
      places_[gap] = places_[next];
      gap = next;
    }
    places_[gap].address = 0;
    --size_;
    AddToFilter(address, -1);
    return block;
  }

  // Forgets all blocks in a forked child. The memory is left mapped, since another thread of the parent may
  // have been replacing it.
  void Abandon() {
    places_ = {};
    size_ = 0;
    for (std::atomic<uint8_t>& count : filter_) count.store(0, kRelaxed);
  }

 private:
  static constexpr std::memory_order kRelaxed = std::memory_order_relaxed;
  static constexpr size_t kFirstPlaces = 1 << 10;
  static constexpr size_t kFilterPlaces = 1 << 12;

  static size_t Hash(uint64_t address) { return (address * 0x9E3779B97F4A7C15) >> 40; }
  static size_t FilterPlace(uint64_t address) { return Hash(address) % kFilterPlaces; }

  // A count that has reached its maximum no longer knows its blocks, and so stays there.
  void AddToFilter(uint64_t address, int change) {
    std::atomic<uint8_t>& count = filter_[FilterPlace(address)];
    if (count.load(kRelaxed) != UINT8_MAX) count.store(count.load(kRelaxed) + change, kRelaxed);
  }

  size_t PlaceOf(uint64_t address) const {
    const size_t mask = places_.size() - 1;
    size_t place = Hash(address) & mask;
    while (places_[place].address != 0 && places_[place].address != address) place = (place + 1) & mask;
    return place;
  }

  [[gnu::cold, gnu::noinline]] bool Grow() {
    const std::span<Block> old = places_;
    const size_t count = old.empty() ? kFirstPlaces : 2 * old.size();
    void* const memory =
        mmap(nullptr, count * sizeof(Block), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) return false;
    places_ = {static_cast<Block*>(memory), count};
    for (const Block& block : old) {
      if (block.address != 0) places_[PlaceOf(block.address)] = block;
    }
    if (!old.empty()) munmap(old.data(), old.size_bytes());
    return true;
  }

  std::span<Block> places_;
  size_t size_ = 0;
  std::atomic<uint8_t> filter_[kFilterPlaces] = {};
};

}  // namespace stallwatch::shim
