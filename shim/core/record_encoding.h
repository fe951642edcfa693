// For files that encode records. protozero needs exceptions to compile, so they belong to `shim_records`.
//
//   void WriteLoss(RecordWriter writer, uint64_t stack) {
//     writer.Write(kLossField, Priority::kEssential, [&](Message& body) { body.add_uint64(2, stack); });
//   }
#pragma once

#include <cstring>
#include <protozero/basic_pbf_writer.hpp>
#include <type_traits>

#include "shim/core/records.h"

namespace stallwatch::shim {

// Remembers an overflow, where protozero's own fixed buffer would throw.
struct Buffer {
  char* Grow(size_t count) noexcept {
    overflowed |= count > bytes.size() - size;
    if (overflowed) return nullptr;
    size += count;
    return bytes.data() + size - count;
  }

  // protozero calls this one directly.
  void push_back(char byte) noexcept {
    if (char* room = Grow(1)) *room = byte;
  }

  std::span<char> bytes;
  size_t size = 0;
  bool overflowed = false;
  char discarded[protozero::max_varint_length] = {};
};

}  // namespace stallwatch::shim

template <>
struct protozero::buffer_customization<stallwatch::shim::Buffer> {
  using Buffer = stallwatch::shim::Buffer;

  static size_t size(const Buffer* buffer) noexcept { return buffer->size; }
  static void append(Buffer* buffer, const char* data, size_t count) noexcept {
    if (char* room = buffer->Grow(count); room != nullptr && count != 0) std::memcpy(room, data, count);
  }
  static void append_zeros(Buffer* buffer, size_t count) noexcept {
    if (char* room = buffer->Grow(count)) std::memset(room, 0, count);
  }
  static void push_back(Buffer* buffer, char byte) noexcept { buffer->push_back(byte); }
  static void resize(Buffer* buffer, size_t size) noexcept { buffer->size = size; }
  static void reserve_additional(Buffer*, size_t) noexcept {}
  static void erase_range(Buffer* buffer, size_t from, size_t to) noexcept {
    if (buffer->overflowed) return;
    std::memmove(buffer->bytes.data() + from, buffer->bytes.data() + to, buffer->size - to);
    buffer->size -= to - from;
  }
  static char* at_pos(Buffer* buffer, size_t position) noexcept {
    return buffer->overflowed ? buffer->discarded : buffer->bytes.data() + position;
  }
};

namespace stallwatch::shim {

using Message = protozero::basic_pbf_writer<Buffer>;

inline void AddText(Message& message, uint32_t field, std::string_view text) {
  message.add_bytes(field, text.data(), text.size());
}

inline void AddFrame(Message& parent, uint32_t field, const FrameText& text) {
  Message frame(parent, field);
  AddText(frame, 1, text.file);
  AddText(frame, 2, text.function);
  frame.add_uint32(3, text.line);
}

template <typename Fill>
bool RecordWriter::Write(uint32_t field, Priority priority, Fill fill) {
  Buffer buffer{.bytes = buffer_};
  {
    Message record(buffer);
    record.add_uint64(kTimeField, time_ns_);
    Message body(record, field);
    if constexpr (std::is_invocable_v<Fill, Message&>) {
      fill(body);
    } else {
      fill(body, buffer);
    }
  }
  if (!buffer.overflowed) return ring_.Push({buffer_.data(), buffer.size}, priority);
  ring_.CountDrop();
  return false;
}

}  // namespace stallwatch::shim
