#include "shim/events/work_records.h"

#include "shim/core/record_encoding.h"

namespace stallwatch::shim {
namespace {

// This is more than any one module, call or batch takes, together with the fields of the last part.
constexpr size_t kRoomForWorkItem = 2048;

void AddArgument(Message& parent, uint32_t number, const ArgumentRecord& argument) {
  using namespace field::Argument;
  // protozero would leave an empty message out, and the later arguments would then lose their positions.
  if (!argument.is_tensor && argument.size_count == 0) return parent.AddText(number, "");
  Message body(parent, number);
  if (argument.is_tensor) body.add_uint32(kType, argument.type);
  body.add_packed_int64(kSizes, argument.sizes, argument.sizes + argument.size_count);
  if (argument.on_host) body.add_bool(kOnHost, true);
  if (argument.is_sparse) body.add_bool(kIsSparse, true);
  if (argument.tensors != 0) body.add_uint32(kTensors, argument.tensors);
  if (argument.longest_row == 0) return;
  body.add_uint32(kPaddingPerMille, argument.padding_per_mille);
  body.add_uint32(kLongestRow, argument.longest_row);
  body.add_bool(kIsSequenceFirst, argument.is_sequence_first);
}

void AddWorkItem(Message& work, const WorkModuleRecord& module) {
  using namespace field::WorkModule;
  Message body(work, field::Work::kModules);
  body.add_uint32(kParent, module.parent);
  body.AddText(kName, module.name);
  body.AddText(kType, module.type);
  body.add_uint32(kInstances, module.instances);
  body.add_uint64(kParameters, module.parameters);
  body.add_uint64(kTrainedParameters, module.trained_parameters);
  body.add_uint64(kStack, module.stack);
}

void AddWorkItem(Message& work, const WorkCallRecord& call) {
  using namespace field::WorkCall;
  Message body(work, field::Work::kCalls);
  body.AddText(kName, call.name);
  body.AddEnum(kKind, call.kind);
  body.AddEnum(kScope, call.scope);
  body.add_uint32(kParent, call.parent);
  body.add_uint64(kStack, call.stack);
  body.add_uint32(kModule, call.module);
  for (const ArgumentRecord& argument : call.arguments) AddArgument(body, kArguments, argument);
  body.add_uint64(kCount, call.count);
  body.add_uint64(kHostNs, call.host_ns);
}

void AddWorkItem(Message& work, const WorkBatchRecord& batch) {
  using namespace field::WorkBatch;
  Message body(work, field::Work::kBatches);
  body.add_uint32(kModule, batch.module);
  body.add_uint32(kFurtherCalls, batch.further_calls);
  for (const WorkBatchRecord::Input& input : std::span(batch.inputs, batch.input_count)) {
    Message entry(body, kInputs);
    AddArgument(entry, field::WorkBatchInput::kTensor, input.tensor);
    entry.AddText(field::WorkBatchInput::kKeyword, input.keyword);
  }
  if (batch.sequence_first_input.is_tensor)
    AddArgument(body, kSequenceFirstInput, batch.sequence_first_input);
}

// Moves items into the record for as long as it has room.
template <typename Item>
void MoveWorkItems(std::span<const Item>& items, Message& work, const Buffer& buffer) {
  for (; !items.empty() && buffer.size + kRoomForWorkItem < buffer.bytes.size(); items = items.subspan(1))
    AddWorkItem(work, items.front());
}

void AddFieldsOfLastPart(Message& body, const WorkRecord& work) {
  using namespace field::Work;
  body.add_uint64(kDurationNs, work.duration_ns);
  body.add_uint32(kBackwardPasses, work.backward_passes);
  body.add_uint32(kUpdates, work.updates);
  body.add_bool(kIsPartial, work.is_partial);
  body.add_uint64(kCallbacks, work.callbacks);
  body.add_bool(kAllowsTf32, work.allows_tf32);
  body.add_bool(kCudnnAvoidsTf32, work.cudnn_avoids_tf32);
  body.add_bool(kCudnnDisabled, work.cudnn_disabled);
  body.add_bool(kOnednnDisabled, work.onednn_disabled);
}

}  // namespace

void WriteWork(RecordWriter writer, const WorkRecord& work) {
  WorkRecord left = work;
  bool is_done = false;
  for (uint32_t part = 0; !is_done; ++part) {
    const auto fill = [&](Message& body, const Buffer& buffer) {
      body.add_uint32(field::Work::kNumber, work.number);
      body.add_uint32(field::Work::kPart, part);
      MoveWorkItems(left.modules, body, buffer);
      MoveWorkItems(left.calls, body, buffer);
      MoveWorkItems(left.batches, body, buffer);
      is_done = left.modules.empty() && left.calls.empty() && left.batches.empty();
      if (is_done) AddFieldsOfLastPart(body, work);
    };
    if (!writer.Write(field::Record::kWork, Priority::kDetail, fill)) return;
  }
}

void WriteLibraries(RecordWriter writer, std::span<const LibraryRecord> libraries) {
  writer.Write(field::Record::kLibraries, Priority::kDetail, [&](Message& body) {
    for (const LibraryRecord& library : libraries) {
      Message entry(body, field::Libraries::kLibraries);
      entry.AddText(field::LibrariesLibrary::kName, library.name);
      entry.AddText(field::LibrariesLibrary::kVersion, library.version);
    }
  });
}

}  // namespace stallwatch::shim
