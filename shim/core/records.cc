#include "shim/core/records.h"

#include <algorithm>

#include "shim/core/export.h"
#include "shim/core/record_encoding.h"

namespace stallwatch::shim {
namespace {

// The fields of pb.Record. Within a body, fields are written in the schema's order, by number.
enum RecordField : uint32_t {
  kBoundary = 3,
  kWait = 7,
  kStack,
  kLoader,
  kFailedImport,
  kNodeProfile,
  kCudaQuery,
  kBlindSpot = 14,
  kVersions,
  kModuleCall = 39,
  kConstruction = 41,
};

// Two paths' worth, so that a stack is cut short rather than lost.
constexpr size_t kRoomForFrame = 2200;

constexpr char Tag(uint32_t field, protozero::pbf_wire_type type) {
  return static_cast<char>(protozero::tag_and_type(field, type));
}

// Protobuf lets a varint be padded. One of a fixed size takes no branch to write.
template <int size>
[[gnu::always_inline]] inline char* AddPadded(char* out, uint32_t field, uint64_t value) {
  *out++ = Tag(field, protozero::pbf_wire_type::varint);
#pragma GCC unroll 9
  for (int index = 1; index < size; ++index, value >>= 7) *out++ = static_cast<char>(value | 0x80);
  *out++ = static_cast<char>(value & 0x7F);
  return out;
}

constexpr size_t kBoundaryBytes = 32;

[[gnu::always_inline]] inline char* AddEvent(char* out, const BoundaryRecord& boundary) {
  return AddPadded<5>(AddPadded<1>(out, 1, static_cast<uint32_t>(boundary.event)), 2, boundary.flags);
}

}  // namespace

// There are nine in a step, so these have a fixed layout, and do without protozero's nested writers.
STALLWATCH_HOT [[gnu::flatten]] void RecordWriter::Boundary(const BoundaryRecord& boundary) {
  if (!boundary.counts.empty()) [[unlikely]] {
    return BoundaryWithCounts(boundary);
  }
  char bytes[kBoundaryBytes];
  char* const length = AddPadded<9>(bytes, kTimeField, time_ns_) + 1;
  length[-1] = Tag(kBoundary, protozero::pbf_wire_type::length_delimited);
  const auto push = [&](const char* end) {
    *length = static_cast<char>(end - length - 1);
    ring_.Push({bytes, end}, Priority::kEssential);
  };
  char* const end = AddEvent(length + 1, boundary);
  if (boundary.optimizer == 0) return push(end);
  push(AddPadded<10>(end, 3, boundary.optimizer));
}

STALLWATCH_HOT [[gnu::noinline]] void RecordWriter::BoundaryWithCounts(const BoundaryRecord& boundary) {
  constexpr size_t kCountBytes = 15;
  constexpr size_t kLengthBytes = 3;  // with its tag
  char bytes[kBoundaryBytes + kLengthBytes + wire::kCounterEnd * kCountBytes];
  char* const length = AddPadded<9>(bytes, kTimeField, time_ns_);
  char* end = AddEvent(length + kLengthBytes, boundary);
  if (boundary.optimizer != 0) end = AddPadded<10>(end, 3, boundary.optimizer);
  for (uint32_t counter = 0; counter < std::min<size_t>(boundary.counts.size(), wire::kCounterEnd);
       ++counter) {
    if (boundary.counts[counter] == 0) continue;
    *end++ = Tag(4, protozero::pbf_wire_type::length_delimited);
    *end++ = kCountBytes - 2;
    end = AddPadded<10>(AddPadded<1>(end, 1, counter), 2, boundary.counts[counter]);
  }
  AddPadded<2>(length, 0, end - length - kLengthBytes);
  *length = Tag(kBoundary, protozero::pbf_wire_type::length_delimited);
  ring_.Push({bytes, end}, Priority::kEssential);
}

void RecordWriter::BoundaryOfThread(const BoundaryRecord& boundary, uint32_t thread) {
  Write(kBoundary, Priority::kEssential, [&](Message& body) {
    body.add_uint32(1, static_cast<uint32_t>(boundary.event));
    body.add_uint32(2, boundary.flags);
    body.add_uint64(3, boundary.optimizer);
    body.add_uint32(5, thread);
  });
}

void RecordWriter::ModuleCall(const ModuleCallRecord& call) {
  Write(kModuleCall, Priority::kDetail, [&](Message& body) {
    body.add_uint64(1, call.stack);
    body.add_bool(2, call.training);
    body.add_uint64(3, call.calls);
    body.add_bool(4, call.has_optimizer);
    for (const PythonFrame& frame : call.frames) body.add_uint64(5, frame.address);
  });
}

void RecordWriter::Construction(uint64_t stack, uint64_t optimizer) {
  Write(kConstruction, Priority::kDetail, [&](Message& body) {
    body.add_uint64(1, stack);
    body.add_uint64(2, optimizer);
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
      for (const uint32_t kernel : group.kernels) {
        if (kernel != 0) entry.add_uint32(5, kernel);
      }
    }
    body.add_uint64(2, backward_ns);
  });
}

void RecordWriter::CudaQuery(uint64_t stack, uint32_t devices) {
  Write(kCudaQuery, Priority::kEssential, [&](Message& body, const Buffer&) {
    body.add_uint64(1, stack);
    body.add_uint32(2, devices);
  });
}

void RecordWriter::BlindSpot(std::string_view what) {
  Write(kBlindSpot, Priority::kEssential, [&](Message& body, const Buffer&) { AddText(body, 1, what); });
}

void RecordWriter::Versions(std::string_view python, std::string_view torch, std::string_view torch_folder,
                            bool built_with_cuda) {
  Write(kVersions, Priority::kEssential, [&](Message& body, const Buffer&) {
    AddText(body, 1, python);
    AddText(body, 2, torch);
    AddText(body, 3, torch_folder);
    body.add_bool(4, built_with_cuda);
  });
}

}  // namespace stallwatch::shim
