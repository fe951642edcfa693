// Encodes records with protozero, which is all in headers, since the shim cannot link protobuf.
//
// protozero needs exceptions to compile, so only the files named *records.cc may include this header. The
// build generates the field numbers from the schema, in a namespace for each message:
//
//   void WriteLoss(RecordWriter writer, uint64_t stack) {
//     using namespace field::Loss;
//     writer.Write(field::Record::kLoss, Priority::kEssential, [&](Message& body) {
//       body.add_uint64(kStack, stack);
//     });
//   }
#pragma once

#include <cstring>
#include <protozero/basic_pbf_writer.hpp>
#include <type_traits>

#include "proto/wire_fields.h"
#include "shim/core/records.h"

namespace stallwatch::shim {

// A fixed buffer that remembers an overflow, where protozero's own would throw.
struct Buffer {
  char* Grow(size_t count) noexcept {
    overflowed |= count > bytes.size() - size;
    if (overflowed) return nullptr;
    size += count;
    return bytes.data() + size - count;
  }

  // protozero calls this method directly, and the others through the customisation below.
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

namespace field = wire::field;

class Message : public protozero::basic_pbf_writer<Buffer> {
 public:
  explicit Message(Buffer& buffer) : basic_pbf_writer(buffer) {}
  // Opens a message in a field of `parent`, which cannot be added to until this one is destroyed.
  Message(Message& parent, uint32_t number) : basic_pbf_writer(parent, number) {}

  template <typename Enum>
  void AddEnum(uint32_t number, Enum value) {
    add_uint32(number, static_cast<uint32_t>(value));
  }

  void AddText(uint32_t number, std::string_view text) { add_bytes(number, text.data(), text.size()); }

  void AddFrame(uint32_t number, const FrameText& text) {
    Message frame(*this, number);
    frame.AddText(field::Frame::kFile, text.file);
    frame.AddText(field::Frame::kFunction, text.function);
    frame.add_uint32(field::Frame::kLine, text.line);
  }
};

template <typename Fill>
bool RecordWriter::Write(uint32_t body_field, Priority priority, Fill fill) {
  Buffer buffer{.bytes = buffer_};
  {
    Message record(buffer);
    record.add_uint64(field::Record::kTimeNs, time_ns_);
    Message body(record, body_field);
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
