#include "shim/core/host_records.h"

#include "shim/core/record_encoding.h"

namespace stallwatch::shim {
namespace {

std::string_view Cut(std::string_view text) {
  constexpr size_t kLongestText = 2048;
  return {text.data(), text.size() < kLongestText ? text.size() : kLongestText};
}

}  // namespace

void WriteStatus(RecordWriter writer, const StatusRecord& status) {
  using namespace field::Status;
  writer.Write(field::Record::kStatus, Priority::kEssential, [&](Message& body) {
    body.add_bool(kAnomalyMode, status.anomaly_mode);
    body.add_uint64(kAnomalyStack, status.anomaly_stack);
    body.add_bool(kLaunchBlocking, status.launch_blocking);
    body.add_bool(kGpusHidden, status.gpus_hidden);
    body.add_uint32(kTorchThreads, status.torch_threads);
    body.add_uint32(kGpuAllocatedMib, status.gpu_allocated_mib);
    body.add_uint64(kAllocatorRetries, status.allocator_retries);
    body.add_bool(kGcDisabled, status.gc_disabled);
    body.add_uint64(kAllocatorFrees, status.allocator_frees);
    body.add_bool(kCudnnBenchmark, status.cudnn_benchmark);
    body.add_uint64(kPythonBlocks, status.python_blocks);
    body.add_uint64(kSmallBlocks, status.small_blocks);
  });
}

void WriteGuardFailure(RecordWriter writer, std::string_view reason, const FrameText& function) {
  using namespace field::GuardFailure;
  writer.Write(field::Record::kGuardFailure, Priority::kDetail, [&](Message& body) {
    body.AddText(kReason, Cut(reason));
    body.AddFrame(kFunction, function);
  });
}

void WriteLoss(RecordWriter writer, wire::LossKind kind, uint64_t stack, uint64_t unseen_passes) {
  using namespace field::Loss;
  writer.Write(field::Record::kLoss, Priority::kEssential, [&](Message& body) {
    body.AddEnum(kKind, kind);
    body.add_uint64(kStack, stack);
    body.add_uint64(kUnseenPasses, unseen_passes);
  });
}

void WriteException(RecordWriter writer, std::string_view type, std::string_view message, uint64_t stack) {
  using namespace field::Exception;
  writer.Write(field::Record::kException, Priority::kEssential, [&](Message& body) {
    body.AddText(kType, type);
    body.AddText(kMessage, Cut(message));
    body.add_uint64(kStack, stack);
  });
}

}  // namespace stallwatch::shim
