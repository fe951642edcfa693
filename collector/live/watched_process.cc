#include "collector/live/watched_process.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>

#include "collector/knowledge/code_places.h"

namespace stallwatch {
namespace {

using Record = pb::Record;

constexpr size_t kMaxFacts = 1024;

bool IsFact(const Record& record) {
  return record.has_versions() || record.has_failed_import() || record.has_cuda_query() ||
         record.has_status() || record.has_cuda_error() || record.has_gpu_device() || record.has_group() ||
         record.has_blind_spot();
}

std::array<uint64_t, wire::kCounterEnd> CountCalls(SharedProcess& shared) {
  std::array<uint64_t, wire::kCounterEnd> totals{};
  for (const SharedThread& thread : shared.UsedThreads()) {
    for (uint32_t counter = wire::kFirstCallCounter; counter < wire::kCounterEnd; ++counter) {
      totals[counter] += thread.counters[counter].load();
    }
  }
  return totals;
}

}  // namespace

WatchedProcess::WatchedProcess(uint32_t number, JoinedProcess joined, const WatchedProcess* parent,
                               StackTable& stacks, HostGpus& gpus)
    : number_(number),
      pid_(joined.pid),
      parent_(parent != nullptr ? parent->number_ : 0),
      root_(parent != nullptr ? parent->root_ : number),
      rank_claim_(std::move(joined.rank_claim)),
      launcher_rank_(joined.hello.rank),
      has_own_launcher_rank_(launcher_rank_ != kNoRank &&
                             (parent == nullptr || parent->launcher_rank_ != launcher_rank_)),
      shared_(std::move(joined.shared)),
      stacks_(stacks),
      death_watch_(pid_, shared_),
      sampler_(pid_, *shared_, std::move(joined.memory), stacks),
      ring_stacks_(stacks, pid_),
      assembler_(number, joined.hello.time_ns,
                 [this](const Record& record) {
                   pending_.push_back(record);
                   gpu_.AddStep(record);
                 }),
      gpu_(gpus, number, pid_, *shared_, Pending()),
      groups_(number, Pending()),
      parents_facts_(parent != nullptr ? parent->facts_ : nullptr) {
  shared_->collector_pid = getpid();
}

RecordSink WatchedProcess::Pending() {
  return [this](const Record& record) { pending_.push_back(record); };
}

void WatchedProcess::AddToSum(Record& record) {
  if (record.has_wait()) {
    const pb::Phase phase = assembler_.splitter().CurrentPhase();
    const pb::Wait& wait = record.wait();
    pb::Wait& sum = *sums_[{Record::kWait, wait.kind(), phase, wait.stack()}].mutable_wait();
    const uint64_t duration_ns = sum.duration_ns() + wait.duration_ns();
    const uint32_t count = sum.count() + 1;
    sum = wait;
    sum.set_phase(phase);
    sum.set_duration_ns(duration_ns);
    sum.set_count(count);
    return;
  }
  const pb::GpuCall& call = record.gpu_call();
  pb::GpuCall& sum = *sums_[{Record::kGpuCall, call.kind(), call.phase(), call.stack()}].mutable_gpu_call();
  const uint64_t count = sum.count() + call.count();
  const uint64_t bytes = sum.bytes() + call.bytes();
  sum = call;
  sum.set_count(count);
  sum.set_bytes(bytes);
}

void WatchedProcess::AddBoundary(const Record& record, uint32_t ring) {
  if (sampler_.is_loader_worker()) return;
  updates_.AddBoundary(record.time_ns(), record.boundary());
  setups_.AddBoundary(record.boundary());
  if (ring == RingMerger::kUntimedRing) return threads_.AddUntimed(record.time_ns(), record.boundary());
  threads_.AddTimed(record.time_ns(), record.boundary());
}

void WatchedProcess::AddUntimedSteps(uint64_t time_ns) {
  if (threads_.untimed_steps() == written_untimed_steps_ || !is_rank()) return;
  written_untimed_steps_ = threads_.untimed_steps();
  pending_.emplace_back(NewRecord(number_, time_ns)).set_untimed_steps(written_untimed_steps_);
}

void WatchedProcess::Take(Record& record, uint32_t ring) {
  record.set_process(number_);
  if (record.has_boundary()) return AddBoundary(record, ring);
  if (record.has_stack()) return ring_stacks_.Define(record.stack(), ring);
  ring_stacks_.Resolve(record);
  if (record.has_module_call()) {
    assembler_.AddModuleCall(record.module_call());
    return updates_.AddModuleCall(record.time_ns(), record.module_call());
  }
  if (record.has_construction()) {
    // The compiler makes stand-ins for the job's parameters.
    if ((stacks_.Activities(record.construction().stack()) & kCompiling) == 0)
      setups_.AddConstruction(record.construction());
    return;
  }
  if (record.has_wait()) setups_.AddWait(record.wait().stack());
  has_joined_group_ |= record.has_group();
  if (record.has_loader()) return assembler_.AddLoader(record.loader());
  if (record.has_wait() || record.has_gpu_call()) return AddToSum(record);
  if (record.has_failed_import()) stacks_.AddSource(*record.mutable_failed_import()->mutable_place(), pid_);
  if (gpu_.Take(record) || groups_.Take(record)) return;
  pending_.push_back(std::move(record));
}

void WatchedProcess::AddSample(const Sampler::Reading& reading, uint64_t weight_ns,
                               std::optional<pb::Phase> rank_phase) {
  if (!rank_phase)
    assembler_.splitter().AddSample(reading.time_ns, stacks_.Activities(reading.stack), weight_ns);
  pb::Sample& sample = *pending_.emplace_back(NewRecord(number_, reading.time_ns)).mutable_sample();
  sample.set_stack(reading.stack);
  sample.set_weight_us(weight_ns / kMicrosecond);
  sample.set_phase(rank_phase.value_or(assembler_.splitter().CurrentPhase()));
  sample.set_wait(reading.wait);
  sample.set_state(reading.state);
  gpu_.AddSample(reading.wait, weight_ns);
}

void WatchedProcess::Poll(uint64_t sample_weight_ns, std::optional<pb::Phase> rank_phase) {
  // It takes its place among the boundaries by its time, and so gets the phase that it was taken in.
  std::optional<Sampler::Reading> reading = sample_weight_ns > 0 ? sampler_.Read() : std::nullopt;
  rings_.Read(*shared_, [&](Record& record, uint32_t ring) {
    if (reading && record.has_boundary() && record.time_ns() > reading->time_ns) {
      AddSample(*std::exchange(reading, std::nullopt), sample_weight_ns, rank_phase);
    }
    Take(record, ring);
  });
  AddUntimedSteps(NowNs());
  if (reading) AddSample(*reading, sample_weight_ns, rank_phase);
}

void WatchedProcess::Release(const RecordSink& sink) {
  const bool is_worker = info_ && info_->role() == pb::Process::WORKER;
  for (Record& record : pending_) {
    freezes_.Mark(record);
    if (IsFact(record) && facts_->size() < kMaxFacts) facts_->push_back(record);
    if (is_rank() || (is_worker && record.has_sample())) sink(record);
  }
  pending_.clear();
}

void WatchedProcess::ReleaseSums(const RecordSink& sink) {
  const uint64_t now_ns = NowNs();
  for (auto& [key, record] : sums_) {
    record.set_process(number_);
    record.set_time_ns(now_ns);
    pending_.push_back(std::move(record));
  }
  sums_.clear();
  if (is_rank()) {
    gpu_.Pulse(now_ns);
    groups_.Pulse(now_ns);
  }
  Release(sink);
}

void WatchedProcess::Announce(const pb::Process& info, const RecordSink& sink) {
  if (info_ && info_->SerializeAsString() == info.SerializeAsString()) return;
  const bool was_rank = is_rank();
  Record record = NewRecord(number_, info_ ? NowNs() : joined_ns_);
  *record.mutable_process_info() = info;
  info_ = info;
  sink(record);
  if (was_rank || !is_rank()) return;
  const auto has_versions = [](const Records& records) {
    return std::ranges::any_of(records, &Record::has_versions);
  };
  if (parents_facts_ != nullptr && !has_versions(*facts_) && !has_versions(pending_)) {
    std::ranges::copy_if(*parents_facts_, std::back_inserter(*facts_),
                         [](const Record& fact) { return !fact.has_group(); });
  }
  for (Record& fact : *facts_) {
    fact.set_process(number_);
    sink(fact);
  }
}

bool WatchedProcess::acts_as_rank() const {
  return !sampler_.is_loader_worker() &&
         (assembler_.trains() || has_joined_group_ || sampler_.has_sought_peers());
}

uint64_t WatchedProcess::dropped_records() const {
  uint64_t dropped = rings_.corrupt_records() + shared_->untimed_boundaries.dropped.load();
  for (const SharedThread& thread : shared_->UsedThreads()) dropped += thread.ring.dropped.load();
  return dropped;
}

bool WatchedProcess::HasEnded() const { return shared_->life.load() != Life::kRunning || sampler_.IsGone(); }

pb::Exit WatchedProcess::Finish(const RecordSink& sink) {
  pb::Exit exit;
  exit.set_clean(shared_->life.load() != Life::kRunning || sampler_.RunsAnotherProgram());
  exit.set_status(shared_->exit_status.load());
  exit.set_lacked_descriptors(shared_->lacks_descriptors.load() != 0);
  exit.set_dropped_records(dropped_records());
  exit.set_signal(exit.clean() ? 0 : death_watch_.Signal());
  exit.set_shared_memory_full(!exit.clean() && death_watch_.SharedMemoryWasFull());
  exit.set_stack(sampler_.latest().stack);
  exit.set_phase(assembler_.splitter().CurrentPhase());
  exit.set_was_loader_worker(sampler_.is_loader_worker());
  ReleaseSums(sink);
  if (is_rank()) {
    const uint64_t now_ns = NowNs();
    assembler_.Finish(now_ns, exit.clean(), CountCalls(*shared_));
    threads_.Finish(now_ns, exit.clean());
    AddUntimedSteps(now_ns);
    gpu_.Finish(now_ns);
    groups_.Finish(now_ns);
  }
  Release(sink);
  return exit;
}

void WatchedProcess::Dismiss() {
  shared_->life = Life::kReported;
  syscall(SYS_futex, &shared_->life, FUTEX_WAKE, INT32_MAX);
}

}  // namespace stallwatch
