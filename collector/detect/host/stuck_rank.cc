#include "collector/detect/host/stuck_rank.h"

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <algorithm>

#include "collector/common/text.h"
#include "collector/detect/gpu/gpu_time.h"
#include "collector/detect/lines.h"
#include "collector/timeline/job_loops.h"

namespace stallwatch {
namespace {

using Thread = pb::Snapshot::Thread;

constexpr double kStartUpFactor = 3;
constexpr uint64_t kFactorOfLongestSilence = 5;
constexpr size_t kMostOtherThreads = 3;
constexpr size_t kMostFramesInNote = 4;

bool Does(const Inquiry& inquiry, const Thread& thread, uint32_t activity) {
  return (inquiry.stacks().Activities(thread.stack()) & activity) != 0;
}

bool RunsUserCode(const Inquiry& inquiry, const Thread& thread) {
  const pb::Frame* line = inquiry.stacks().LineToBlame(thread.stack());
  return line != nullptr && inquiry.stacks().OwnerOf(*line) == Owner::kUser;
}

bool FillsPipe(const Thread& thread) { return thread.writes() && thread.waits_for().starts_with("pipe:"); }

// A server or a script that merely imports PyTorch may be idle for ever.
bool ShouldMove(const Inquiry& inquiry, const pb::Snapshot& snapshot) {
  const Rank& rank = inquiry.rank;
  if (rank.Trains() || rank.pulse.phase() == pb::PHASE_DATA) return true;
  if (snapshot.threads().empty()) return false;
  const Thread& main = snapshot.threads(0);
  const bool nobody_can_release = snapshot.threads().size() == 1 && main.wait() == pb::WAIT_LOCK;
  return nobody_can_release || FillsPipe(main) ||
         Does(inquiry, main, kPreparingTraining | kAwaitingBuildLock | kRendezvous);
}

// The thread that is sampled may be a pool's idle one, while another has hung before its next backward pass.
bool OtherThreadTrains(const Inquiry& inquiry, const Thread& thread) {
  return thread.pid() == inquiry.rank.info.pid() && !thread.is_main() &&
         (Does(inquiry, thread, kDifferentiating) ||
          (Does(inquiry, thread, kDoingWork) && !Does(inquiry, thread, kAwaitingWork | kInScript) &&
           IsInTrainingFunction(inquiry.stacks(), thread.stack(), inquiry.rank.pulse.training_stack())));
}

// An exit handler that waits for a server has usually handed over an upload, and awaits the answer.
bool MayBeUploading(const pb::Pulse& pulse) {
  const pb::WaitKind wait = pulse.wait();
  return pulse.script_has_ended() &&
         (wait == pb::WAIT_SLEEP || wait == pb::WAIT_POLL || wait == pb::WAIT_NETWORK);
}

// The worker that holds the batch up, or else the stepping thread.
const Thread& ThreadAtFault(const Inquiry& inquiry, const pb::Snapshot& snapshot) {
  const Thread& main = snapshot.threads(0);
  const Thread* best = &main;
  for (const Thread& thread : snapshot.threads()) {
    if (inquiry.rank.silence.is_idle() && OtherThreadTrains(inquiry, thread)) return thread;
    // The thread that trained is a pool's, and it is the script that gives it no more work.
    if (thread.pid() == main.pid() && Does(inquiry, main, kAwaitingWork) && !Does(inquiry, main, kInScript) &&
        Does(inquiry, thread, kInScript))
      best = &thread;
    if (thread.pid() == main.pid() || !thread.is_main() || inquiry.rank.pulse.phase() != pb::PHASE_DATA)
      continue;
    if (Does(inquiry, thread, kFetching)) return thread;
    if (best == &main && RunsUserCode(inquiry, thread)) best = &thread;
  }
  return *best;
}

std::string DescribeThread(const Inquiry& inquiry, const Thread& thread) {
  const bool is_own = thread.pid() == inquiry.rank.info.pid();
  std::string text = is_own && thread.is_main() ? "the training thread"
                     : is_own                   ? absl::StrFormat("thread %d", thread.tid())
                                                : absl::StrFormat("worker %d", thread.pid());
  absl::StrAppendFormat(
      &text, " %s",
      FillsPipe(thread) ? "writes to a full pipe" : DescribeWait(thread.wait(), thread.state()));
  if (!thread.waits_for().empty()) absl::StrAppendFormat(&text, " (%s)", thread.waits_for());
  return text;
}

// The innermost frame, and then those outside PyTorch and Python.
std::string DescribeStack(const Inquiry& inquiry, const Thread& thread) {
  std::vector<std::string> frames;
  for (const uint32_t index : inquiry.stacks().FrameIndexes(thread.stack())) {
    const pb::Frame& frame = inquiry.stacks().FrameAt(index);
    if (frames.size() == kMostFramesInNote ||
        (!frames.empty() && inquiry.stacks().OwnerOf(frame) > Owner::kLibrary))
      continue;
    frames.push_back(absl::StrFormat("%s (%s)", frame.function(), inquiry.timeline.Place(frame)));
  }
  return frames.empty() ? "" : " in " + absl::StrJoin(frames, " < ");
}

std::string Advice(const Inquiry& inquiry, const Thread& thread) {
  if (Does(inquiry, thread, kAwaitingBuildLock)) {
    return "an interrupted build has left a stale lock: delete the file `lock` in the extension's build "
           "folder (under ~/.cache/torch_extensions by default)";
  }
  if (Does(inquiry, thread, kRendezvous)) return kAdviceOnRendezvous;
  if (FillsPipe(thread)) return "nothing reads that pipe: read it, or send the output to a file";
  if (thread.pid() != inquiry.rank.info.pid() && thread.wait() == pb::WAIT_LOCK &&
      Does(inquiry, thread, kForked)) {
    return "a lock that was held when the worker was forked is never released in it: make the lock inside "
           "the worker, or pass `multiprocessing_context=\"spawn\"` to the DataLoader";
  }
  switch (thread.wait()) {
    case pb::WAIT_CHILD:
      return "see why the child does not end; if its output goes to a pipe, that pipe may be full: use "
             "`communicate()`";
    case pb::WAIT_GPU:
    case pb::WAIT_LAUNCH:
    case pb::WAIT_GPU_MEMORY:
      return "a kernel does not end: run with CUDA_LAUNCH_BLOCKING=1 to stop at its line, and see `dmesg` "
             "for Xid errors";
    case pb::WAIT_LOCK:
      return "see whether the thread that should release or fill it has died, or waits in turn; give the "
             "wait a timeout";
    case pb::WAIT_SLEEP:
      return "see what the line waits for, and give it a time limit";
    default:
      return thread.state() == pb::THREAD_RUNNING
                 ? "see whether the code at that line can end"
                 : "check the storage or the peer that it waits for, and give the call a timeout";
  }
}

void AddThreads(Finding& finding, const Inquiry& inquiry, const pb::Snapshot& snapshot) {
  const Thread& at_fault = ThreadAtFault(inquiry, snapshot);
  finding.message += ": " + DescribeThread(inquiry, at_fault);
  finding.location = PlaceOf(inquiry.stacks(), at_fault.stack());
  finding.help = Advice(inquiry, at_fault);
  if (const std::string stack = DescribeStack(inquiry, at_fault); !stack.empty())
    finding.notes.push_back("it is" + stack);
  if (const auto& native = at_fault.native_frames(); !native.empty()) {
    const auto end = native.begin() + std::min<int>(native.size(), kMostFramesInNote);
    finding.notes.push_back("native frames: " + absl::StrJoin(native.begin(), end, " < "));
  }
  std::vector<uint64_t> shown = {at_fault.stack()};
  for (const Thread& thread : snapshot.threads()) {
    if (shown.size() > kMostOtherThreads || !RunsUserCode(inquiry, thread) ||
        std::ranges::count(shown, thread.stack()) > 0)
      continue;
    shown.push_back(thread.stack());
    finding.notes.push_back(DescribeThread(inquiry, thread) + DescribeStack(inquiry, thread));
  }
  if (snapshot.last_kernels().empty() || !IsWaitForKernels(at_fault.wait())) return;
  finding.notes.push_back("launched since the last synchronisation: " +
                          DescribeLastKernels(inquiry.timeline, snapshot.last_kernels()));
}

std::optional<Finding> StillWorking(const Inquiry& inquiry) {
  const Rank& rank = inquiry.rank;
  const uint64_t usual_ns = kFactorOfLongestSilence * rank.silence.longest_span_ns();
  if (!rank.Trains() || rank.silence.without_boundary_ns() < std::max(SilenceLimitNs(inquiry), usual_ns))
    return std::nullopt;
  return Finding{.id = id::kStuckStep,
                 .kind = Finding::Kind::kFleeting,
                 .severity = Severity::kNote,
                 .subject = absl::StrFormat("working in %s", PhaseName(rank.pulse.phase())),
                 .first_step = rank.current_step(),
                 .last_step = rank.current_step(),
                 .message = absl::StrFormat(
                     "still working on %s after %s; slow, but not stuck",
                     rank.pulse.phase() == pb::PHASE_OTHER ? "this line" : PhaseName(rank.pulse.phase()),
                     FormatDuration(Seconds(rank.silence.without_boundary_ns()))),
                 .location = PlaceOf(inquiry.stacks(), rank.pulse.stack())};
}

}  // namespace

uint64_t SilenceLimitNs(const Inquiry& inquiry) {
  const Rank& rank = inquiry.rank;
  const uint64_t least_ns =
      Whole(inquiry.thresholds().stuck_s * kSecond * (rank.history.steps() == 0 ? kStartUpFactor : 1));
  return std::max(least_ns,
                  std::min(kFactorOfLongestSilence * rank.silence.longest_ended_ns(), kLongestPatience));
}

std::optional<Finding> ExamineSilence(const Inquiry& inquiry, bool is_awaited) {
  const Rank& rank = inquiry.rank;
  if (rank.exit) return std::nullopt;
  const bool has_snapshot = rank.snapshot && rank.snapshot_ns >= rank.silence.since_ns();
  const pb::Snapshot& snapshot = has_snapshot ? *rank.snapshot : pb::Snapshot::default_instance();
  const bool has_work = is_awaited || std::ranges::any_of(snapshot.threads(), [&](const Thread& thread) {
                          return OtherThreadTrains(inquiry, thread);
                        });
  const uint64_t silence_ns = has_work ? rank.silence.duration_ns() : rank.silence.since_idle_ns();
  const uint64_t limit_ns = SilenceLimitNs(inquiry);
  if ((rank.silence.computes() || MayBeUploading(rank.pulse)) &&
      silence_ns < std::max(limit_ns, kLongestPatience))
    return StillWorking(inquiry);
  if (silence_ns < limit_ns) return std::nullopt;
  if (!is_awaited && !ShouldMove(inquiry, snapshot)) return std::nullopt;

  const pb::Phase phase = KnownPhase(rank.pulse.phase());
  Finding finding{.id = id::kStuckStep,
                  .kind = Finding::Kind::kOngoing,
                  .severity = Severity::kError,
                  .first_step = rank.current_step(),
                  .last_step = rank.current_step(),
                  .lost_s = Seconds(silence_ns),
                  .message = absl::StrFormat("no progress for %s%s%s", FormatDuration(Seconds(silence_ns)),
                                             phase == pb::PHASE_OTHER ? "" : " in ",
                                             phase == pb::PHASE_OTHER ? "" : PhaseName(phase)),
                  .location = PlaceOf(inquiry.stacks(), rank.pulse.stack()),
                  .help = "`stallwatch stacks` shows what every thread does"};
  // The trials of a sweep hang one by one, and each for its own reason.
  if (rank.info.world_size() <= 1 && rank.number() > 0)
    finding.subject = absl::StrFormat("rank %d", rank.number());
  if (!snapshot.threads().empty()) AddThreads(finding, inquiry, snapshot);
  // The thread itself shows only the line that started the event loop.
  if (const pb::Frame* const await = AwaitInTrainingLoop(inquiry.stacks(), rank.pulse))
    finding.location = *await;
  return finding;
}

}  // namespace stallwatch
