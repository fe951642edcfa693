#include "shim/core/records.h"

#include <cstring>
#include <protozero/basic_pbf_writer.hpp>

namespace stallwatch::shim {
namespace {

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

}  // namespace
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
namespace {

using Message = protozero::basic_pbf_writer<Buffer>;

// The fields of pb.Record. Within a body, fields are written in the schema's order, by number.
enum RecordField : uint32_t {
  kTime = 1,
  kBoundary = 3,
  kWait = 7,
  kStack,
  kLoader,
  kFailedImport,
  kNodeProfile,
  kCudaQuery,
  kCudaError,
  kBlindSpot,
  kVersions,
};

// Two paths' worth, so that a stack is cut short rather than lost.
constexpr size_t kRoomForFrame = 2200;

void AddText(Message& message, uint32_t field, std::string_view text) {
  message.add_bytes(field, text.data(), text.size());
}

void AddFrame(Message& parent, uint32_t field, const FrameText& text) {
  Message frame(parent, field);
  AddText(frame, 1, text.file);
  AddText(frame, 2, text.function);
  frame.add_uint32(3, text.line);
}

}  // namespace

template <typename Fill>
bool RecordWriter::Write(uint32_t field, Priority priority, Fill fill) {
  Buffer buffer{.bytes = buffer_};
  {
    Message record(buffer);
    record.add_uint64(kTime, time_ns_);
    Message body(record, field);
    fill(body, buffer);
  }
  if (!buffer.overflowed) return ring_.Push({buffer_.data(), buffer.size}, priority);
  ring_.CountDrop();
  return false;
}

void RecordWriter::Boundary(const BoundaryRecord& boundary) {
  Write(kBoundary, Priority::kEssential, [&](Message& body, const Buffer&) {
    body.add_uint32(1, static_cast<uint32_t>(boundary.event));
    body.add_uint32(2, boundary.flags);
    if (boundary.optimizer != 0) body.add_uint64(3, boundary.optimizer);
    for (uint32_t counter = 0; counter < boundary.counts.size(); ++counter) {
      if (boundary.counts[counter] == 0) continue;
      Message count(body, 4);
      count.add_uint32(1, counter);
      count.add_uint64(2, boundary.counts[counter]);
    }
  });
}

void RecordWriter::Wait(wire::WaitKind kind, uint64_t stack, uint64_t duration_ns) {
  Write(kWait, Priority::kDetail, [&](Message& body, const Buffer&) {
    body.add_uint32(1, static_cast<uint32_t>(kind));
    body.add_uint64(2, stack);
    body.add_uint64(3, duration_ns);
  });
}

bool RecordWriter::Stack(uint64_t id, int depth, FrameText (*frame_at)(int)) {
  return Write(kStack, Priority::kDetail, [&](Message& body, const Buffer& buffer) {
    body.add_uint64(1, id);
    for (int index = 0; index < depth && buffer.size + kRoomForFrame < buffer.bytes.size(); ++index) {
      AddFrame(body, 2, frame_at(index));
    }
  });
}

void RecordWriter::Loader(const LoaderRecord& loader) {
  Write(kLoader, Priority::kDetail, [&](Message& body, const Buffer&) {
    body.add_uint64(1, loader.batches);
    body.add_uint32(2, loader.workers);
    body.add_bool(3, loader.persistent_workers);
    body.add_uint64(4, loader.stack);
  });
}

void RecordWriter::FailedImport(std::string_view module, const FrameText& place) {
  Write(kFailedImport, Priority::kDetail, [&](Message& body, const Buffer&) {
    AddText(body, 1, module);
    AddFrame(body, 2, place);
  });
}

void RecordWriter::NodeProfile(std::span<const NodeGroup> groups, uint64_t backward_ns) {
  Write(kNodeProfile, Priority::kEssential, [&](Message& body, const Buffer&) {
    for (const NodeGroup& group : groups) {
      Message entry(body, 1);
      AddText(entry, 1, group.name);
      entry.add_uint64(2, group.stack);
      entry.add_uint64(3, group.count);
      entry.add_uint64(4, group.duration_ns);
    }
    body.add_uint64(2, backward_ns);
  });
}

void RecordWriter::CudaQuery(uint64_t stack) {
  Write(kCudaQuery, Priority::kEssential, [&](Message& body, const Buffer&) { body.add_uint64(1, stack); });
}

void RecordWriter::CudaError(std::string_view call, int32_t code, uint64_t stack, bool is_nccl) {
  Write(kCudaError, Priority::kEssential, [&](Message& body, const Buffer&) {
    AddText(body, 1, call);
    body.add_int32(2, code);
    body.add_uint64(3, stack);
    body.add_bool(4, is_nccl);
  });
}

void RecordWriter::BlindSpot(std::string_view what) {
  Write(kBlindSpot, Priority::kEssential, [&](Message& body, const Buffer&) { AddText(body, 1, what); });
}

void RecordWriter::Versions(std::string_view python, std::string_view torch, std::string_view torch_folder) {
  Write(kVersions, Priority::kEssential, [&](Message& body, const Buffer&) {
    AddText(body, 1, python);
    AddText(body, 2, torch);
    AddText(body, 3, torch_folder);
  });
}

}  // namespace stallwatch::shim
