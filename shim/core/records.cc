#include "shim/core/records.h"

#include "shim/core/record_encoding.h"

namespace stallwatch::shim {
namespace {

// A stack ends where less room than this is left, which is two paths' worth, so that it is cut and not lost.
constexpr size_t kRoomForFrame = 2200;

}  // namespace

[[gnu::flatten]] void RecordWriter::Boundary(const BoundaryRecord& boundary) {
  using namespace field::Boundary;
  Write(field::Record::kBoundary, Priority::kEssential, [&](Message& body) {
    body.AddEnum(kEvent, boundary.event);
    body.add_uint32(kFlags, boundary.flags);
    if (boundary.optimizer != 0) body.add_uint64(kOptimizer, boundary.optimizer);
    if (boundary.thread != 0) body.add_uint32(kThread, boundary.thread);
    for (uint32_t counter = 0; counter < boundary.counts.size(); ++counter) {
      if (boundary.counts[counter] == 0) continue;
      Message count(body, kCounts);
      count.add_uint32(field::Count::kCounter, counter);
      count.add_uint64(field::Count::kValue, boundary.counts[counter]);
    }
  });
}

void RecordWriter::ModuleCall(const ModuleCallRecord& call) {
  using namespace field::ModuleCall;
  Write(field::Record::kModuleCall, Priority::kDetail, [&](Message& body) {
    body.add_uint64(kStack, call.stack);
    body.add_bool(kTraining, call.training);
    body.add_uint64(kCalls, call.calls);
    body.add_bool(kHasOptimizer, call.has_optimizer);
    for (const PythonFrame& frame : call.frames) body.add_uint64(kFrameAddresses, frame.address);
  });
}

void RecordWriter::Construction(uint64_t stack, uint64_t optimizer) {
  using namespace field::Construction;
  Write(field::Record::kConstruction, Priority::kDetail, [&](Message& body) {
    body.add_uint64(kStack, stack);
    body.add_uint64(kOptimizer, optimizer);
  });
}

void RecordWriter::Wait(wire::WaitKind kind, uint64_t stack, uint64_t duration_ns) {
  using namespace field::Wait;
  Write(field::Record::kWait, Priority::kDetail, [&](Message& body) {
    body.AddEnum(kKind, kind);
    body.add_uint64(kStack, stack);
    body.add_uint64(kDurationNs, duration_ns);
  });
}

bool RecordWriter::Stack(uint64_t id, int depth, FrameText (*frame_at)(int)) {
  using namespace field::Stack;
  return Write(field::Record::kStack, Priority::kDetail, [&](Message& body, const Buffer& buffer) {
    body.add_uint64(kId, id);
    for (int index = 0; index < depth && buffer.size + kRoomForFrame < buffer.bytes.size(); ++index) {
      body.AddFrame(kFrames, frame_at(index));
    }
  });
}

void RecordWriter::Loader(const LoaderRecord& loader) {
  using namespace field::Loader;
  Write(field::Record::kLoader, Priority::kDetail, [&](Message& body) {
    body.add_uint64(kBatches, loader.batches);
    body.add_uint32(kWorkers, loader.workers);
    body.add_uint64(kStack, loader.stack);
  });
}

void RecordWriter::FailedImport(std::string_view module, const FrameText& place) {
  using namespace field::FailedImport;
  Write(field::Record::kFailedImport, Priority::kDetail, [&](Message& body) {
    body.AddText(kModule, module);
    body.AddFrame(kPlace, place);
  });
}

void RecordWriter::NodeProfile(const ProfileRecord& profile) {
  using namespace field::NodeProfile;
  const auto add_group = [](Message& body, uint32_t number, const NodeGroup& group) {
    namespace Entry = field::NodeProfileGroup;
    Message entry(body, number);
    entry.AddText(Entry::kName, group.name);
    entry.add_uint64(Entry::kStack, group.stack);
    entry.add_uint64(Entry::kCount, group.count);
    entry.add_uint64(Entry::kDurationNs, group.duration_ns);
    for (const uint32_t kernel : group.kernels) {
      if (kernel != 0) entry.add_uint32(Entry::kKernels, kernel);
    }
  };
  Write(field::Record::kNodeProfile, Priority::kEssential, [&](Message& body) {
    for (const NodeGroup& group : profile.nodes) add_group(body, kGroups, group);
    for (const NodeGroup& group : profile.operators) add_group(body, kOperators, group);
    body.add_uint64(kBackwardNs, profile.backward_ns);
    body.add_uint64(kCalls, profile.calls);
    body.add_bool(kIsPartial, profile.is_partial);
  });
}

void RecordWriter::CudaQuery(uint64_t stack, uint32_t devices) {
  using namespace field::CudaQuery;
  Write(field::Record::kCudaQuery, Priority::kEssential, [&](Message& body) {
    body.add_uint64(kStack, stack);
    body.add_uint32(kDevices, devices);
  });
}

void RecordWriter::BlindSpot(std::string_view what) {
  using namespace field::BlindSpot;
  Write(field::Record::kBlindSpot, Priority::kEssential, [&](Message& body) { body.AddText(kWhat, what); });
}

void RecordWriter::Versions(std::string_view python, std::string_view torch, std::string_view torch_folder,
                            bool built_with_cuda) {
  using namespace field::Versions;
  Write(field::Record::kVersions, Priority::kEssential, [&](Message& body) {
    body.AddText(kPython, python);
    body.AddText(kTorch, torch);
    body.AddText(kTorchFolder, torch_folder);
    body.add_bool(kBuiltWithCuda, built_with_cuda);
  });
}

}  // namespace stallwatch::shim
