#pragma once

#include "proto/records.pb.h"

namespace stallwatch {

// Replaces the id in every field of `record` that refers to a stack by `new_id(id)`.
template <typename NewId>
void RewriteStackReferences(pb::Record& record, NewId new_id) {
  using Record = pb::Record;
  const auto one = [&](auto* message) { message->set_stack(new_id(message->stack())); };
  const auto each = [&](auto* messages) {
    for (auto& message : *messages) one(&message);
  };
  switch (record.body_case()) {
    case Record::kSample:
      return one(record.mutable_sample());
    case Record::kPulse:
      if (record.pulse().has_unused_passes()) one(record.mutable_pulse()->mutable_unused_passes());
      record.mutable_pulse()->set_training_stack(new_id(record.pulse().training_stack()));
      record.mutable_pulse()->set_setup_stack(new_id(record.pulse().setup_stack()));
      record.mutable_pulse()->set_coroutine_stack(new_id(record.pulse().coroutine_stack()));
      return one(record.mutable_pulse());
    case Record::kModuleCall:
      return one(record.mutable_module_call());
    case Record::kConstruction:
      return one(record.mutable_construction());
    case Record::kWait:
      return one(record.mutable_wait());
    case Record::kLoader:
      return one(record.mutable_loader());
    case Record::kCudaQuery:
      return one(record.mutable_cuda_query());
    case Record::kCudaError:
      return one(record.mutable_cuda_error());
    case Record::kExit:
      return one(record.mutable_exit());
    case Record::kLoss:
      return one(record.mutable_loss());
    case Record::kException:
      return one(record.mutable_exception());
    case Record::kGpuCall:
      return one(record.mutable_gpu_call());
    case Record::kCollective:
      return one(record.mutable_collective());
    case Record::kNodeProfile:
      return each(record.mutable_node_profile()->mutable_groups());
    case Record::kSnapshot:
      return each(record.mutable_snapshot()->mutable_threads());
    case Record::kStatus:
      return record.mutable_status()->set_anomaly_stack(new_id(record.status().anomaly_stack()));
    case Record::kGroupStates:
      for (auto& state : *record.mutable_group_states()->mutable_groups()) each(state.mutable_unfinished());
      return;
    default:
      return;
  }
}

}  // namespace stallwatch
