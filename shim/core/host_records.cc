#include "shim/core/host_records.h"

#include "shim/core/record_encoding.h"

namespace stallwatch::shim {
namespace {

enum RecordField : uint32_t { kStatus = 22, kGuardFailure, kLoss, kException };

std::string_view Cut(std::string_view text) {
  constexpr size_t kLongestText = 2048;
  return {text.data(), text.size() < kLongestText ? text.size() : kLongestText};
}

}  // namespace

void WriteStatus(RecordWriter writer, const StatusRecord& status) {
  writer.Write(kStatus, Priority::kEssential, [&](Message& body) {
    body.add_bool(1, status.anomaly_mode);
    body.add_uint64(2, status.anomaly_stack);
    body.add_bool(3, status.launch_blocking);
    body.add_bool(4, status.gpus_hidden);
    body.add_uint32(5, status.torch_threads);
    body.add_uint32(6, status.gpu_allocated_mib);
    body.add_uint64(8, status.allocator_retries);
  });
}

void WriteGuardFailure(RecordWriter writer, std::string_view reason, const FrameText& function) {
  writer.Write(kGuardFailure, Priority::kDetail, [&](Message& body) {
    AddText(body, 1, Cut(reason));
    AddFrame(body, 2, function);
  });
}

void WriteLoss(RecordWriter writer, wire::LossKind kind, uint64_t stack) {
  writer.Write(kLoss, Priority::kEssential, [&](Message& body) {
    body.add_uint32(1, static_cast<uint32_t>(kind));
    body.add_uint64(2, stack);
  });
}

void WriteException(RecordWriter writer, std::string_view type, std::string_view message, uint64_t stack) {
  writer.Write(kException, Priority::kEssential, [&](Message& body) {
    AddText(body, 1, type);
    AddText(body, 2, Cut(message));
    body.add_uint64(3, stack);
  });
}

}  // namespace stallwatch::shim
