#include "collector/steps/process_steps.h"

#include <algorithm>

#include "collector/knowledge/code_places.h"
#include "proto/record_properties.h"

namespace stallwatch {
namespace {

constexpr size_t kMaxFacts = 1024;

}  // namespace

ProcessSteps::ProcessSteps(uint32_t number, uint64_t start_ns, const ProcessSteps* parent,
                           const Definitions& definitions, RecordSink sink)
    : number_(number),
      definitions_(definitions),
      sink_(std::move(sink)),
      assembler_(number, start_ns,
                 [this](const pb::Record& record) {
                   held_.push_back(record);
                   gpu_steps_.Add(record);
                 }),
      gpu_steps_(
          number,
          [&definitions](uint32_t kernel) {
            const auto found = definitions.communication_kernels.find(kernel);
            return found != definitions.communication_kernels.end() ? std::string_view(found->second) : "";
          },
          Holder()),
      groups_(number, Holder()),
      parents_facts_(parent != nullptr ? parent->facts_ : nullptr) {}

RecordSink ProcessSteps::Holder() {
  return [this](const pb::Record& record) { held_.push_back(record); };
}

void ProcessSteps::Add(const pb::Record& raw) {
  switch (raw.body_case()) {
    case pb::Record::kBoundary:
      return AddBoundary(raw.time_ns(), raw.boundary());
    case pb::Record::kModuleCall:
      assembler_.AddModuleCall(raw.module_call());
      return updates_.AddModuleCall(raw.time_ns(), raw.module_call());
    case pb::Record::kConstruction:
      // torch.compile makes stand-ins for the job's parameters, which are not the job's own set-up.
      if ((definitions_.activities.Of(raw.construction().stack()) & kCompiling) == 0)
        setups_.AddConstruction(raw.construction());
      return;
    case pb::Record::kLoader:
      return assembler_.AddLoader(raw.loader());
    case pb::Record::kSample:
      return AddSample(raw);
    case pb::Record::kWait:
      return AddWait(raw.wait());
    case pb::Record::kGpuCall:
      return AddGpuCall(raw.gpu_call());
    case pb::Record::kGpuWork:
      gpu_steps_.Add(raw);
      return held_.push_back(raw);
    case pb::Record::kGpuTiming:
      return gpu_steps_.Add(raw);
    case pb::Record::kFreeze:
      last_freeze_ = raw;
      return;
    case pb::Record::kProcessInfo:
      return AddRole(raw);
    case pb::Record::kPulse:
      return AddPulse(raw);
    case pb::Record::kSnapshot:
      Release();
      return sink_(raw);
    case pb::Record::kExit:
      return AddExit(raw);
    default:
      if (!groups_.Take(raw)) held_.push_back(raw);
  }
}

void ProcessSteps::AddBoundary(uint64_t time_ns, const pb::Boundary& boundary) {
  updates_.AddBoundary(time_ns, boundary);
  setups_.AddBoundary(boundary);
  if (boundary.untimed()) return threads_.AddUntimed(time_ns, boundary);
  threads_.AddTimed(time_ns, boundary);
}

void ProcessSteps::AddSample(const pb::Record& raw) {
  assembler_.splitter().AddSample(raw.time_ns(), definitions_.activities.Of(raw.sample().stack()),
                                  raw.sample().weight_us() * kMicrosecond);
  held_.emplace_back(raw).mutable_sample()->set_phase(CurrentPhase());
}

void ProcessSteps::AddWorkerSample(const pb::Record& raw, pb::Phase rank_phase) {
  held_.emplace_back(raw).mutable_sample()->set_phase(rank_phase);
}

void ProcessSteps::AddWait(const pb::Wait& wait) {
  setups_.AddWait(wait.stack());
  const pb::Phase phase = CurrentPhase();
  pb::Wait& sum = *sums_[{pb::Record::kWait, wait.kind(), phase, wait.stack()}].mutable_wait();
  sum.set_kind(wait.kind());
  sum.set_stack(wait.stack());
  sum.set_phase(phase);
  sum.set_duration_ns(sum.duration_ns() + wait.duration_ns());
  sum.set_count(sum.count() + 1);
}

void ProcessSteps::AddGpuCall(const pb::GpuCall& call) {
  pb::GpuCall& sum =
      *sums_[{pb::Record::kGpuCall, call.kind(), call.phase(), call.stack()}].mutable_gpu_call();
  sum.set_kind(call.kind());
  sum.set_stack(call.stack());
  sum.set_phase(call.phase());
  sum.set_count(sum.count() + call.count());
  sum.set_bytes(sum.bytes() + call.bytes());
}

void ProcessSteps::AddRole(const pb::Record& raw) {
  const bool was_rank = is_rank();
  info_ = raw.process_info();
  sink_(raw);
  if (was_rank || !is_rank()) return;
  // A process that imported PyTorch by itself has stated its versions. Any other was forked after the import.
  const auto has_versions = [](const Records& records) {
    return std::ranges::any_of(records, &pb::Record::has_versions);
  };
  if (parents_facts_ != nullptr && !has_versions(*facts_) && !has_versions(held_)) {
    std::ranges::copy_if(*parents_facts_, std::back_inserter(*facts_),
                         [](const pb::Record& fact) { return !fact.has_group(); });
  }
  for (pb::Record& fact : *facts_) {
    fact.set_process(number_);
    sink_(fact);
  }
}

void ProcessSteps::AddPulse(const pb::Record& raw) {
  HoldSums(raw.time_ns());
  groups_.Pulse(raw.time_ns());
  if (assembler_.has_assumed_updates() && !has_told_of_assumed_updates_) {
    has_told_of_assumed_updates_ = true;
    pb::Record& record = held_.emplace_back(NewRecord(number_, raw.time_ns()));
    record.mutable_blind_spot()->set_what(
        "backward passes went on without the optimizer, and are counted as steps though no update could be "
        "seen");
  }
  Release();

  pb::Record record = raw;
  pb::Pulse& pulse = *record.mutable_pulse();
  pulse.set_phase(CurrentPhase());
  pulse.set_built_graph(assembler_.splitter().built_graph());
  pulse.set_last_boundary_ns(last_boundary_ns());
  if (const std::optional<pb::UnusedPasses> unused = updates_.Unused())
    *pulse.mutable_unused_passes() = *unused;
  const bool is_silent = boundary_at_last_pulse_ns_ == last_boundary_ns();
  boundary_at_last_pulse_ns_ = last_boundary_ns();
  if (is_silent) {
    pulse.set_training_stack(updates_.training_stack());
    pulse.set_setup_stack(setups_.setup_stack());
    pulse.set_has_resumed_here(setups_.HasResumedAt(pulse.stack()));
  }
  sink_(record);
}

void ProcessSteps::AddExit(const pb::Record& raw) {
  const uint64_t time_ns = raw.time_ns();
  pb::Record record = raw;
  pb::Exit& exit = *record.mutable_exit();
  exit.set_phase(CurrentPhase());
  if (is_rank()) {
    HoldSums(time_ns);
    assembler_.Finish(time_ns, exit.clean(), std::span(exit.call_totals().data(), exit.call_totals().size()));
    threads_.Finish(time_ns, exit.clean());
    HoldUntimedSteps(time_ns);
    gpu_steps_.Finish();
    groups_.Finish(time_ns);
  }
  Release();
  exit.clear_call_totals();
  sink_(record);
}

void ProcessSteps::HoldSums(uint64_t time_ns) {
  for (auto& [key, record] : sums_) {
    record.set_process(number_);
    record.set_time_ns(time_ns);
    held_.push_back(std::move(record));
  }
  sums_.clear();
}

void ProcessSteps::HoldUntimedSteps(uint64_t time_ns) {
  if (threads_.untimed_steps() == written_untimed_steps_) return;
  written_untimed_steps_ = threads_.untimed_steps();
  held_.emplace_back(NewRecord(number_, time_ns)).set_untimed_steps(written_untimed_steps_);
}

void ProcessSteps::Tick(uint64_t time_ns) {
  if (is_rank()) {
    HoldUntimedSteps(time_ns);
  } else {
    sums_.clear();  // only a rank has the pulses that would pass them on
  }
  Release();
}

// When within its gap a freeze happened is unknown, so a step must share enough of the gap to hold most of
// it.
bool ProcessSteps::SpansFreeze(const pb::Record& step) const {
  const pb::Freeze& freeze = last_freeze_.freeze();
  const uint64_t begin_ns = SaturatingSub(step.time_ns(), Total(ToPhaseTimes(step.step().phase_ns())));
  const uint64_t shared_ns =
      SaturatingSub(std::min(step.time_ns(), last_freeze_.time_ns()), std::max(begin_ns, freeze.begin_ns()));
  return shared_ns > freeze.duration_ns() / 2;
}

void ProcessSteps::Release() {
  for (pb::Record& record : held_) {
    if (record.has_step() && SpansFreeze(record)) record.mutable_step()->set_frozen(true);
    if (PropertiesOf(record).Has(RecordProperties::kFact) && facts_->size() < kMaxFacts)
      facts_->push_back(record);
    if (is_rank() || record.has_sample()) sink_(record);
  }
  held_.clear();
}

}  // namespace stallwatch
