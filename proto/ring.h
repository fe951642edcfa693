// A byte ring with one writer in the job and one reader in the collector.
//
// Contract: both cursors only grow. The bytes from `read` to `written` are whole records, each a 32-bit
// length and a pb.Record, and may wrap. The writer never waits: a record that does not fit is dropped and
// counted. The reader trusts nothing here, because a broken job can overwrite it.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string_view>

namespace stallwatch {

enum class Priority { kDetail, kEssential };

struct Ring {
  static constexpr size_t kBytes = 512 << 10;
  // Detail cannot use this room, so that boundaries and errors still fit.
  static constexpr size_t kReservedBytes = kBytes / 4;
  using Length = uint32_t;

  // A stack is defined once, and then named by its hash until another stack takes its place in a table of
  // this size. Both sides keep such a table, so the reader needs no more memory than that.
  static constexpr size_t kKnownStacks = 2048;
  static constexpr size_t PlaceOfStack(uint64_t hash) { return (hash >> 32) % kKnownStacks; }

  bool Push(std::string_view record, Priority priority) {
    const uint64_t end = written.load(std::memory_order_relaxed);
    const uint64_t used = end - read.load(std::memory_order_acquire);  // Pairs with DrainRing's release.
    const size_t limit = priority == Priority::kEssential ? kBytes : kBytes - kReservedBytes;
    const auto length = static_cast<Length>(record.size());
    if (used > kBytes || used + sizeof(length) + record.size() > limit) {
      CountDrop();
      return false;
    }
    CopyIn(end, &length, sizeof(length));
    CopyIn(end + sizeof(length), record.data(), length);
    // This release pairs with DrainRing's acquire.
    written.store(end + sizeof(length) + length, std::memory_order_release);
    return true;
  }

  // Returns where an essential record of up to `size` bytes can be written in one piece, or null if it might
  // wrap or not fit. Commit then publishes it.
  char* Reserve(size_t size) {
    const uint64_t end = written.load(std::memory_order_relaxed);
    const uint64_t used = end - read.load(std::memory_order_acquire);  // Pairs with DrainRing's release.
    const size_t last_start = kBytes - sizeof(Length) - size;
    if (used > last_start || end % kBytes > last_start) [[unlikely]] {
      return nullptr;
    }
    return bytes + end % kBytes + sizeof(Length);
  }

  void Commit(char* record, Length length) {
    std::memcpy(record - sizeof(length), &length, sizeof(length));
    // This release pairs with DrainRing's acquire.
    written.store(written.load(std::memory_order_relaxed) + sizeof(length) + length,
                  std::memory_order_release);
  }

  void CountDrop() { dropped.store(dropped.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed); }

  void CopyIn(uint64_t cursor, const void* source, size_t size) {
    const size_t start = cursor % kBytes;
    const size_t room = kBytes - start;
    // The usual case has a branch of its own, so that a copy of a constant size needs no call.
    if (size <= room) [[likely]] {
      std::memcpy(bytes + start, source, size);
      return;
    }
    std::memcpy(bytes + start, source, room);
    std::memcpy(bytes, static_cast<const char*>(source) + room, size - room);
  }

  void CopyOut(uint64_t cursor, void* target, size_t size) const {
    const size_t start = cursor % kBytes;
    const size_t first = size < kBytes - start ? size : kBytes - start;
    std::memcpy(target, bytes + start, first);
    if (first < size) std::memcpy(static_cast<char*>(target) + first, bytes, size - first);
  }

  alignas(64) std::atomic<uint64_t> written;
  std::atomic<uint64_t> dropped;
  alignas(64) std::atomic<uint64_t> read;
  alignas(64) char bytes[kBytes];
};

static_assert(sizeof(Ring) == 128 + Ring::kBytes);
static_assert(std::atomic<uint64_t>::is_always_lock_free, "two processes share these");

}  // namespace stallwatch
