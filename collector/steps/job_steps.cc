#include "collector/steps/job_steps.h"

#include "collector/knowledge/kernel_name.h"

namespace stallwatch {

std::shared_ptr<const ProcessSteps> JobSteps::Find(uint32_t process) const {
  const auto found = processes_.find(process);
  return found != processes_.end() ? found->second : nullptr;
}

pb::Chunk JobSteps::Drafts(uint64_t time_ns) const {
  pb::Chunk chunk;
  for (const auto& [number, process] : processes_)
    process->WriteDrafts(time_ns, [&](const pb::Record& record) { *chunk.add_drafts() = record; });
  return chunk;
}

void JobSteps::AddJobWide(const pb::Record& raw) {
  if (raw.has_tick()) {
    for (const auto& [number, process] : processes_) process->Tick(raw.time_ns());
    return;
  }
  // A collector that is asked to end concludes while its ranks still run.
  if (raw.checkup().conclusive()) {
    for (const auto& [number, process] : processes_) process->ReleaseAll(raw.time_ns());
  }
  if (raw.has_stack()) definitions_.activities.Add(raw.stack());
  if (raw.has_kernel_name() && IsCommunicationKernel(raw.kernel_name().name()))
    definitions_.communication_kernels[raw.kernel_name().id()] = raw.kernel_name().name();
  sink_(raw);
}

void JobSteps::Add(const pb::Record& raw) {
  if (raw.process() == 0) return AddJobWide(raw);
  if (raw.has_joined()) {
    const std::shared_ptr<const ProcessSteps> parent = Find(raw.joined().parent());
    processes_[raw.process()] =
        std::make_shared<ProcessSteps>(raw.process(), raw.time_ns(), parent.get(), definitions_, sink_);
    return;
  }
  const auto found = processes_.find(raw.process());
  if (found == processes_.end()) return;
  ProcessSteps& process = *found->second;
  const auto owner = processes_.find(process.owner());
  const bool has_owner = !process.is_rank() && owner != processes_.end();
  if (raw.has_sample() && !process.is_rank()) {
    if (has_owner) owner->second->AddWorkerSample(raw);
    return;
  }
  // A worker's samples count as such only if they come before its end or its next role.
  if ((raw.has_exit() || raw.has_process_info()) && has_owner)
    owner->second->ReleaseWorkerSamples(raw.process());
  process.Add(raw);
  if (raw.has_exit()) processes_.erase(found);
}

}  // namespace stallwatch
