// What the shim remembers about the job's objects, by their address, in fixed memory.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

namespace stallwatch::shim {

// Spreads any bit of either argument over the result.
constexpr uint64_t Mix(uint64_t hash, uint64_t value) {
  hash = (hash ^ value) * 0x9E3779B97F4A7C15;
  return (hash ^ hash >> 29) + 1;
}

inline uint64_t KeyOf(const void* handle) { return reinterpret_cast<uintptr_t>(handle); }

// The job need not say when an object is gone, so a full bucket forgets its least recently used entry. Keys
// must not be 0, and the caller must hold a lock.
template <typename Value, size_t kBuckets>
class HandleTable {
 public:
  Value* Find(uint64_t key) {
    for (Entry& entry : Bucket(key)) {
      if (entry.key != key || entry.used == 0) continue;
      entry.used = ++clock_;
      return &entry.value;
    }
    return nullptr;
  }

  // A new entry has the default value.
  Value& operator[](uint64_t key) {
    if (Value* known = Find(key)) return *known;
    Entry& entry = *std::ranges::min_element(Bucket(key), {}, &Entry::used);
    entry = {key, ++clock_, {}};
    return entry.value;
  }

  // Removes the entry, and returns its value or the default.
  Value Take(uint64_t key) {
    for (Entry& entry : Bucket(key)) {
      if (entry.key != key || entry.used == 0) continue;
      entry.used = 0;
      return entry.value;
    }
    return {};
  }

 private:
  static constexpr size_t kWays = 8;

  struct Entry {
    uint64_t key = 0;
    uint64_t used = 0;  // This is 0 for a free entry.
    Value value{};
  };

  auto& Bucket(uint64_t key) { return entries_[(Mix(0, key) >> 32) % kBuckets]; }

  uint64_t clock_ = 0;
  Entry entries_[kBuckets][kWays] = {};
};

}  // namespace stallwatch::shim
