#include "collector/base/record_secrets.h"

namespace stallwatch {
namespace {

using Record = pb::Record;
using enum TextKind;

// Calls `visit(std::string*, TextKind)` for each text field. A test holds this against the .proto files.
// The names of hosts and jobs are left out, since two that were masked alike would be taken for one.
template <typename Visit>
void VisitTexts(Record& record, Visit visit) {
  const auto names = [&](auto*... texts) { (visit(texts, kName), ...); };
  const auto messages = [&](auto*... texts) { (visit(texts, kMessage), ...); };
  const auto frame = [&](pb::Frame* place) {
    names(place->mutable_file(), place->mutable_function());
    visit(place->mutable_source(), kSource);
  };
  const auto nodes = [&](pb::NodeProfile* profile) {
    for (auto& group : *profile->mutable_groups()) messages(group.mutable_name());
  };
  // Asking for a field to change would create it, and an absent one means something else than an empty one.
  switch (record.body_case()) {
    case Record::kStack:
      for (pb::Frame& each : *record.mutable_stack()->mutable_frames()) frame(&each);
      return;
    case Record::kFailedImport:
      if (record.failed_import().has_place()) frame(record.mutable_failed_import()->mutable_place());
      return names(record.mutable_failed_import()->mutable_module());
    case Record::kNodeProfile:
      return nodes(record.mutable_node_profile());
    case Record::kOperators:
      return nodes(record.mutable_operators());
    case Record::kCudaError:
      return names(record.mutable_cuda_error()->mutable_call(),
                   record.mutable_cuda_error()->mutable_architectures());
    case Record::kBlindSpot:
      return messages(record.mutable_blind_spot()->mutable_what());
    case Record::kVersions: {
      pb::Versions& versions = *record.mutable_versions();
      return names(versions.mutable_python(), versions.mutable_torch(), versions.mutable_torch_folder());
    }
    case Record::kRun: {
      pb::Run& run = *record.mutable_run();
      if (run.has_thresholds()) {
        for (std::string& id : *run.mutable_thresholds()->mutable_ignored()) names(&id);
      }
      return names(run.mutable_stallwatch_version(), run.mutable_working_folder());
    }
    case Record::kSnapshot:
      for (pb::Snapshot::Thread& thread : *record.mutable_snapshot()->mutable_threads()) {
        messages(thread.mutable_waits_for());
        for (std::string& symbol : *thread.mutable_native_frames()) names(&symbol);
      }
      return;
    case Record::kFinding: {
      pb::Finding& finding = *record.mutable_finding();
      if (finding.has_location()) frame(finding.mutable_location());
      for (std::string& note : *finding.mutable_notes()) messages(&note);
      names(finding.mutable_id(), finding.mutable_subject());
      return messages(finding.mutable_message(), finding.mutable_help());
    }
    case Record::kGuardFailure:
      if (record.guard_failure().has_function()) frame(record.mutable_guard_failure()->mutable_function());
      return messages(record.mutable_guard_failure()->mutable_reason());
    case Record::kException:
      names(record.mutable_exception()->mutable_type());
      return messages(record.mutable_exception()->mutable_message());
    case Record::kKernelName:
      return names(record.mutable_kernel_name()->mutable_name(),
                   record.mutable_kernel_name()->mutable_library());
    case Record::kGpuDevice: {
      pb::GpuDevice& device = *record.mutable_gpu_device();
      return names(device.mutable_name(), device.mutable_uuid(), device.mutable_driver());
    }
    case Record::kRange:
      return messages(record.mutable_range()->mutable_name());
    case Record::kCollective:
      if (!record.collective().error().empty()) messages(record.mutable_collective()->mutable_error());
      return;
    case Record::kGroupStates:
      for (auto& state : *record.mutable_group_states()->mutable_groups()) {
        for (pb::Collective& call : *state.mutable_unfinished()) messages(call.mutable_error());
      }
      return;
    default:
      return;
  }
}

// These are nearly all the records of a run. A kind that is not listed is only copied needlessly.
bool IsFrequentWithoutText(const Record& record) {
  return record.has_step() || record.has_sample() || record.has_pulse() || record.has_wait() ||
         record.has_checkup() || record.has_launches() || record.has_gpu_call() || record.has_gpu_work() ||
         record.has_gpu_step() || (record.has_collective() && record.collective().error().empty());
}

}  // namespace

void MaskSecrets(Record& record) {
  VisitTexts(record, [](std::string* text, TextKind kind) {
    if (!text->empty()) *text = MaskSecrets(*text, kind);
  });
}

const Record& WithoutSecrets(const Record& record, Record& copy) {
  // NOLINTNEXTLINE(bugprone-return-const-ref-from-parameter): the overload for temporaries is deleted
  if (IsFrequentWithoutText(record)) return record;
  copy = record;
  MaskSecrets(copy);
  return copy;
}

void TraceMasker::Mask(Record& record) {
  VisitTexts(record, [&](std::string* text, TextKind kind) {
    if (text->empty()) return;
    std::vector<std::string_view> secrets = FindSecrets(*text, kind);
    if (record.has_finding() && kind == kMessage) {
      seen_.Find(*text, kind, [&](std::string_view secret) { secrets.push_back(secret); });
    } else {
      for (const std::string_view secret : secrets) seen_.Add(secret);
    }
    if (!secrets.empty()) *text = MaskParts(*text, std::move(secrets));
  });
}

}  // namespace stallwatch
