#include "collector/live/pulse_meter.h"

#include <unistd.h>

#include <algorithm>

#include "collector/knowledge/code_places.h"

namespace stallwatch {
namespace {

constexpr int kMibShift = 20;
constexpr size_t kMaxProcessesListed = 32;

uint64_t CountGpuCalls(const SharedProcess& shared) {
  uint64_t calls = 0;
  for (const SharedThread& thread : shared.UsedThreads()) {
    for (const wire::Counter counter :
         {wire::kLaunches, wire::kAllocations, wire::kCopies, wire::kCollectives}) {
      calls += thread.counters[counter].load(std::memory_order_relaxed);
    }
  }
  return calls;
}

bool HasBusyChildRank(const WatchedProcess& rank, const Job& job) {
  return std::ranges::any_of(job.ranks(), [&](WatchedProcess* other) {
    constexpr uint32_t kIdle = kAwaitingWork | kReadingQueue;
    return job.IsBelow(*other, rank) &&
           (job.stacks().Activities(other->sampler().latest().stack) & kIdle) == 0;
  });
}

// Returns the thread that is taken to have started the stepping thread: the process's main thread if that is
// another, and otherwise the stepping thread of the parent process.
const SharedThread* ParentThread(WatchedProcess& rank, const Job& job) {
  if (rank.sampler().stepping_thread().tid.load() == rank.pid()) {
    WatchedProcess* const parent = job.Find(rank.parent());
    return parent != nullptr ? &parent->sampler().stepping_thread() : nullptr;
  }
  for (const SharedThread& thread : rank.shared().UsedThreads()) {
    if (thread.tid.load() == rank.pid()) return &thread;
  }
  return nullptr;
}

// A worker that runs may be preparing a trial, and have yet to train.
bool HasRunningWorker(const WatchedProcess* process, const Job& job) {
  return process != nullptr && std::ranges::any_of(job.WorkersOf(*process), [](WatchedProcess* worker) {
           return worker->sampler().Stat().value_or(ProcStat()).ThreadState() == pb::THREAD_RUNNING;
         });
}

// Returns the rank's descendants, including those that have not joined, such as compilers. This reads a file
// for each of their threads.
std::vector<int> DescendantsButRanks(const WatchedProcess& rank, const Job& job) {
  std::vector<int> peers;
  for (const WatchedProcess* peer : job.ranks()) peers.push_back(peer->pid());
  return Descendants(rank.pid(), peers);
}

std::vector<TcpSocket> ListSocketsOf(int pid, std::span<const int> others) {
  std::vector<int> pids = {pid};
  std::ranges::copy(others.first(std::min(others.size(), kMaxProcessesListed)), std::back_inserter(pids));
  return ListTcpSockets(pids);
}

// A logging service among its descendants does not make a process a server.
bool Listens(std::span<const TcpSocket> sockets, int pid) {
  return std::ranges::any_of(sockets,
                             [&](const TcpSocket& socket) { return socket.listens && socket.pid == pid; }) ||
         ListensOnUnixSocket(pid);
}

}  // namespace

// While steps go on, this learns which connections are in use anyway, so that their traffic cannot hide a
// later hang.
void PulseMeter::NoteBackgroundTraffic(WatchedProcess& rank, const Job& job) {
  uploads_.Forget();
  listing_at_work_.RunIfDue(
      [&] { uploads_.NoteBackground(ListSocketsOf(rank.pid(), DescendantsButRanks(rank, job))); });
}

void PulseMeter::AddNetwork(pb::Pulse& pulse, WatchedProcess& rank, const Job& job,
                            std::span<const int> others) {
  pulse.set_other_output_bytes(other_output_.Take(rank.shared().other_threads_output.load()));
  const uint64_t own_output_bytes = own_output_.Take(rank.shared().stepping_thread_output.load());
  if (silent_pulses_ == 0) return NoteBackgroundTraffic(rank, job);
  const uint32_t activities = job.stacks().Activities(rank.sampler().latest().stack);
  const bool is_idle_anyway = (activities & (kAwaitingWork | kInThread | kAccepting)) == kAwaitingWork;
  UploadMeter::Traffic traffic;
  if (silent_pulses_ >= 2 && rank.trains() && !is_idle_anyway) {
    listing_in_silence_.RunIfDue([&] {
      const std::vector<TcpSocket> sockets = ListSocketsOf(rank.pid(), others);
      traffic = uploads_.Take(sockets);
      listens_ = Listens(sockets, rank.pid());
      const WatchedProcess* const parent = job.Find(rank.parent());
      parent_listens_ = (activities & kReadingQueue) != 0 && parent != nullptr &&
                        Listens(ListSocketsOf(parent->pid(), {}), parent->pid());
    });
  }
  pulse.set_listens(listens_);
  pulse.set_sent_bytes(std::max(own_output_bytes, traffic.sent_bytes));
  pulse.set_downloaded_bytes(traffic.received_bytes);
  pulse.set_background_bytes(traffic.background_bytes);
}

// The parent's stack is not sampled, so this reads the waits that the shim has noted for it in shared memory.
// The shim adds a wait to its counter when the wait ends, so a counter that has grown means the parent woke.
bool PulseMeter::ParentWaits(WatchedProcess& rank, const Job& job) {
  using enum wire::WaitKind;
  const SharedThread* const parent = ParentThread(rank, job);
  if (parent == nullptr) return false;
  uint64_t ended_waits_ns = 0;
  bool is_blocked = false;
  for (const wire::WaitKind kind : {kLock, kPoll, kChild, kIo}) {
    ended_waits_ns += parent->counters[static_cast<uint32_t>(kind)].load();
    is_blocked |= parent->wait.load() == kind;
  }
  const bool has_woken = parents_waits_.Take(ended_waits_ns) > 0;
  const int descriptor = parent->wait_descriptor.load();
  const bool may_wake = descriptor == STDIN_FILENO || descriptor == kWaitWithTimeout;
  return is_blocked && !has_woken && !may_wake && !parent_listens_ &&
         !HasRunningWorker(job.Find(rank.parent()), job);
}

void PulseMeter::AddSilence(pb::Pulse& pulse, WatchedProcess& rank, const Job& job) {
  Sampler& sampler = rank.sampler();
  pulse.set_trainer_has_ended(sampler.HasTrainerEnded());
  pulse.set_script_has_ended(sampler.HasScriptEnded());
  pulse.set_has_busy_child_rank(HasBusyChildRank(rank, job));
  pulse.set_parent_waits(ParentWaits(rank, job));
  if ((job.stacks().Activities(sampler.meter().usual_stack()) & kInEventLoop) != 0)
    pulse.set_coroutine_stack(sampler.ReadSuspended(rank.steps().training_frames()));
}

void PulseMeter::AddActivity(pb::Pulse& pulse, WatchedProcess& rank, const Job& job) {
  const bool is_silent = last_boundary_ns_ == rank.steps().last_boundary_ns();
  last_boundary_ns_ = rank.steps().last_boundary_ns();
  bool stack_changed = rank.sampler().meter().TakeChanged();
  std::vector<int> others;
  for (WatchedProcess* worker : job.WorkersOf(rank)) {
    stack_changed |= worker->sampler().meter().TakeChanged();
    others.push_back(worker->pid());
  }
  silent_pulses_ = is_silent ? silent_pulses_ + 1 : 0;
  if (is_silent) std::ranges::copy(DescendantsButRanks(rank, job), std::back_inserter(others));
  AddNetwork(pulse, rank, job, others);
  if (is_silent) AddSilence(pulse, rank, job);
  const int pid = rank.pid();
  const UsageMeter::Usage own = own_usage_.Take({&pid, 1});
  const UsageMeter::Usage theirs = others_usage_.Take(others);
  pulse.set_stack_changed(stack_changed);
  pulse.set_io_bytes(own.io_bytes + theirs.io_bytes);
  // Short-lived children show only once they are reaped, and then with their whole lives.
  pulse.set_cpu_ns(own.cpu_ns + theirs.cpu_ns +
                   (is_silent ? own.reaped_children_cpu_ns + theirs.reaped_children_cpu_ns : 0));
}

// Only two measurements of one worker show that it copies pages, so the first few come sooner, and so does
// the one after each that has shown it.
void PulseMeter::MeasureNextWorker(std::span<WatchedProcess* const> workers) {
  constexpr size_t kMaxFirstMeasurements = 16;
  constexpr uint64_t kMinCopiedBytes = 8 << kMibShift;
  const bool is_urgent =
      worker_copies_pages_ || workers_measured_ < std::min(2 * workers.size(), kMaxFirstMeasurements);
  (is_urgent ? measuring_workers_soon_ : measuring_workers_).RunIfDue([&] {
    const WatchedProcess& worker = *workers[workers_measured_ % workers.size()];
    ++workers_measured_;
    const uint64_t bytes = SaturatingSub(ReadMemoryUse(worker.pid()).own_bytes, PrivateBytes(worker.pid()));
    uint64_t& known_bytes = shared_bytes_[worker.number()];
    worker_copies_pages_ = known_bytes > bytes + kMinCopiedBytes;
    known_bytes = bytes;
  });
}

void PulseMeter::AddMemory(pb::Pulse& pulse, int pid, std::span<WatchedProcess* const> workers) {
  const ProcessMemoryUse use = ReadMemoryUse(pid);
  pulse.set_memory_mib(use.own_bytes >> kMibShift);
  pulse.set_swap_mib(use.swap_bytes >> kMibShift);
  const uint64_t on_machine = MachineAvailableBytes();
  const uint64_t available = std::min(on_machine, cgroups_.AvailableBytes().value_or(on_machine));
  pulse.set_available_mib(available >> kMibShift);
  pulse.set_limited_by_cgroup(available < on_machine);
  if (use.allowed_bytes)
    pulse.set_allowed_mib(std::min<uint64_t>(*use.allowed_bytes >> kMibShift, UINT32_MAX));

  absl::erase_if(shared_bytes_, [&](const auto& entry) {
    return std::ranges::count(workers, entry.first, &WatchedProcess::number) == 0;
  });
  if (!workers.empty()) MeasureNextWorker(workers);
  // Workers that have yet to be measured are taken to be like the others, or measuring them would look like
  // growth.
  uint64_t private_bytes = 0;
  uint64_t resident_bytes = 0;
  for (const WatchedProcess* worker : workers) {
    const auto shared = shared_bytes_.find(worker->number());
    if (shared == shared_bytes_.end()) continue;
    const uint64_t bytes = ReadMemoryUse(worker->pid()).own_bytes;
    private_bytes += SaturatingSub(bytes, shared->second);
    resident_bytes += bytes;
  }
  const auto mib_of_all = [&](uint64_t bytes) {
    return ClampToU64(Share(bytes, shared_bytes_.size()) * workers.size()) >> kMibShift;
  };
  pulse.set_worker_memory_mib(mib_of_all(private_bytes));
  pulse.set_worker_resident_mib(mib_of_all(resident_bytes));
}

void PulseMeter::AddDescriptors(pb::Pulse& pulse, int pid) {
  if (const uint64_t limit = DescriptorLimit(pid); limit > 0) descriptor_limit_ = limit;
  counting_descriptors_.RunIfDue([&] {
    if (const uint64_t count = CountDescriptors(pid); count > 0) open_descriptors_ = count;
  });
  pulse.set_open_descriptors(open_descriptors_);
  pulse.set_descriptor_limit(std::min<uint64_t>(descriptor_limit_, UINT32_MAX));
}

void PulseMeter::AddWorkerCores(pb::Pulse& pulse, std::span<WatchedProcess* const> workers) {
  std::vector<int> pids;
  for (WatchedProcess* worker : workers) {
    if (worker->sampler().is_loader_worker()) pids.push_back(worker->pid());
  }
  if (const uint32_t cores = JointAffinityCores(pids); cores > 0) worker_cores_ = cores;
  pulse.set_worker_cores(worker_cores_);
}

// On a GPU, the thread that runs backward may take the stepping thread's core before that has gone to sleep.
// The kernel counts this as waiting for a core, but no time is lost while either of the two runs.
uint64_t PulseMeter::TakeRunQueueNs(WatchedProcess& rank) {
  // Each thread has a total of its own.
  const int tid = rank.sampler().stepping_thread().tid.load();
  if (std::exchange(run_queue_tid_, tid) != tid) run_queue_ = spare_time_ = {};
  const uint64_t queued_ns = run_queue_.Take(RunQueueNs(rank.pid(), tid));
  const auto threads = rank.shared().UsedThreads();
  const auto backward =
      std::ranges::find_if(threads, [](const SharedThread& each) { return each.runs_backward.load() != 0; });
  if (backward == threads.end()) return queued_ns;
  const uint64_t ran_ns = ThreadCpuNs(rank.pid(), tid) + ThreadCpuNs(rank.pid(), backward->tid.load());
  return std::min(queued_ns, spare_time_.Take(SaturatingSub(NowNs(), ran_ns)));
}

pb::Pulse PulseMeter::Take(WatchedProcess& rank, const Job& job) {
  Sampler& sampler = rank.sampler();
  const SharedThread& thread = sampler.stepping_thread();
  const ProcStat stat = sampler.Stat().value_or(ProcStat());
  pb::Pulse pulse;
  pulse.set_frozen_ns(rank.freezes().TakeFrozenNs());
  pulse.set_gpu_calls(gpu_calls_.Take(CountGpuCalls(rank.shared())));
  if (rank.shared().cuda.last_launches.HasAny()) pulse.set_gpu(rank.shared().cuda.stepping_device.load());
  pulse.set_loads_gpu_code(rank.shared().cuda.loading_threads.load() != 0);
  pulse.set_dropped_records(rank.dropped_records());
  pulse.set_suspended(stat.ThreadState() == pb::THREAD_STOPPED);
  pulse.set_reads_stdin(sampler.ReadsStdin());
  AddActivity(pulse, rank, job);
  pulse.set_stack(sampler.meter().usual_stack());
  pulse.set_wait(sampler.latest().wait);
  // A rendezvous polls its store, so the bytes that it receives are no sign of progress.
  const uint64_t received = received_.Take(thread.bytes_received.load());
  if ((job.stacks().Activities(pulse.stack()) & kRendezvous) == 0) pulse.set_own_input_bytes(received);
  pulse.set_run_queue_ns(TakeRunQueueNs(rank));
  pulse.set_throttled_ns(throttled_.Take(cgroups_.ThrottledNs()));
  pulse.set_major_faults(major_faults_.Take(stat.major_faults));
  const std::vector<WatchedProcess*> workers = job.WorkersOf(rank);
  AddMemory(pulse, rank.pid(), workers);
  AddWorkerCores(pulse, workers);
  AddDescriptors(pulse, rank.pid());
  return pulse;
}

}  // namespace stallwatch
