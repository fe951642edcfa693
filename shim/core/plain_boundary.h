// Writes the usual boundary straight into a ring. A step has about nine, and they are most of what the shim
// does in it.
//
// protozero loops over a number's bytes and then moves the message up to its length, and each of those jumps
// is costly (see STALLWATCH_HOT). Here every number is padded to a fixed width, which protobuf allows, so the
// code runs straight through. A boundary that does not fit those widths is left to RecordWriter.
#pragma once

#include <cstdint>
#include <cstring>

#include "proto/ring.h"
#include "proto/wire.h"
#include "proto/wire_fields.h"

namespace stallwatch::shim {

// A boundary of the stepping thread that has nothing to count but launches.
struct PlainBoundary {
  uint64_t time_ns = 0;
  wire::Event event{};
  uint32_t flags = 0;
  uint64_t optimizer = 0;
  uint64_t launches = 0;
};

// Writes one-byte tags and padded numbers. It may scribble on up to seven bytes beyond its position.
class PaddedWriter {
 public:
  static constexpr bool Fits(uint64_t value, int width) { return value >> (7 * width) == 0; }

  explicit PaddedWriter(char* position) : position_(position) {}
  char* position() const { return position_; }

  template <uint32_t kField, int kWidth>
  void AddNumber(uint64_t value) {
    static_assert(kField < 16 && kWidth <= 8);
    *position_ = kField << 3;
    // Each round moves the upper half of every group of bits up, until each byte holds seven.
    if constexpr (kWidth > 4) value = (value & 0xFFFFFFF) | (value >> 28 << 32);
    if constexpr (kWidth > 2) value += 3 * (value & 0x0FFFC0000FFFC000);
    if constexpr (kWidth > 1) value += value & 0x3F803F803F803F80;
    value |= 0x8080808080808080 & ((uint64_t{1} << (8 * (kWidth - 1))) - 1);
    std::memcpy(position_ + 1, &value, sizeof(value));
    position_ += 1 + kWidth;
  }

  // Returns what EndMessage needs. The message must be shorter than 128 bytes.
  template <uint32_t kField>
  char* BeginMessage() {
    static_assert(kField < 16);
    constexpr int kWithLength = 2;
    *position_ = kField << 3 | kWithLength;
    position_ += 2;
    return position_;
  }
  void EndMessage(char* start) { start[-1] = static_cast<char>(position_ - start); }

  // Takes back what was written from `start` on, unless it is needed. Multiplying avoids a jump.
  void KeepIf(bool is_needed, char* start) { position_ = start + (position_ - start) * is_needed; }

 private:
  char* position_;
};

// Returns false, and writes nothing, if a number is too wide or the ring has no room in one piece.
inline bool WritePlainBoundary(Ring& ring, const PlainBoundary& boundary) {
  namespace field = wire::field;
  constexpr int kWide = 8;
  constexpr int kNarrow = 3;
  constexpr size_t kRoom = 48;
  static_assert(PaddedWriter::Fits(static_cast<uint32_t>(wire::Event::kCount) | wire::kLaunches, 1));
  char* const record = ring.Reserve(kRoom);
  if (record == nullptr || !PaddedWriter::Fits(boundary.time_ns | boundary.optimizer, kWide) ||
      !PaddedWriter::Fits(boundary.flags | boundary.launches, kNarrow)) [[unlikely]] {
    return false;
  }
  PaddedWriter writer(record);
  writer.AddNumber<field::Record::kTimeNs, kWide>(boundary.time_ns);
  char* const body = writer.BeginMessage<field::Record::kBoundary>();
  writer.AddNumber<field::Boundary::kEvent, 1>(static_cast<uint32_t>(boundary.event));
  writer.AddNumber<field::Boundary::kFlags, kNarrow>(boundary.flags);

  char* const optimizer = writer.position();
  writer.AddNumber<field::Boundary::kOptimizer, kWide>(boundary.optimizer);
  writer.KeepIf(boundary.optimizer != 0, optimizer);

  char* const counts = writer.position();
  char* const count = writer.BeginMessage<field::Boundary::kCounts>();
  writer.AddNumber<field::Count::kCounter, 1>(wire::kLaunches);
  writer.AddNumber<field::Count::kValue, kNarrow>(boundary.launches);
  writer.EndMessage(count);
  writer.KeepIf(boundary.launches != 0, counts);

  writer.EndMessage(body);
  ring.Commit(record, writer.position() - record);
  return true;
}

}  // namespace stallwatch::shim
