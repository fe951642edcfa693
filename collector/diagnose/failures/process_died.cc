// process-died: a rank or a loader worker was killed, or the job ended because memory, shared memory or file
// descriptors ran out.
//
// The shim marks a clean exit, so a process that is gone without that mark has died. The cause is named only
// on evidence: the signal, the kernel's count of kills for lack of memory, a full /dev/shm, or the
// exception's text. The detector must not flag an ordinary exception, Ctrl-C or SIGTERM, a rank that
// STALLWATCH_KILL_STUCK ended, or a process that never trained or loaded data, unless its memory ran out.
#include <absl/strings/match.h>
#include <absl/strings/str_format.h>

#include <algorithm>

#include "collector/base/text.h"
#include "collector/diagnose/catalog.h"
#include "collector/diagnose/support/graph_in_validation.h"
#include "collector/diagnose/support/lack_of_memory.h"
#include "collector/knowledge/code_places.h"
#include "collector/timeline/lines.h"

namespace stallwatch {
namespace {

constexpr const char* kEnlargeSharedMemory =
    "enlarge /dev/shm (`docker run --shm-size`), or use fewer workers, a lower `prefetch_factor` or smaller "
    "batches";

void AddCauseOfDeath(Finding& finding, const std::string& who, const pb::Exit& exit) {
  const uint32_t signal = exit.signal();
  finding.message = signal != 0 ? absl::StrFormat("%s was killed by %s", who, SignalName(signal))
                                : absl::StrFormat("%s ended without warning", who);
  if (exit.status() != 0) {
    finding.message = absl::StrFormat("%s exited with status %d", who, exit.status());
    finding.help = "see what it printed last; a library that it uses may have called `exit`";
  } else if (exit.killed_for_memory()) {
    finding.message = absl::StrFormat("%s was killed by the kernel, which was out of memory", who);
    finding.help =
        "use fewer workers or a smaller batch, or ask for more memory; `dmesg` has the kernel's account";
  } else if (signal == SIGBUS && exit.shared_memory_full()) {
    finding.notes.emplace_back("/dev/shm, through which workers hand over batches, was full");
    finding.help = kEnlargeSharedMemory;
  } else if (signal == SIGKILL) {
    finding.notes.emplace_back(
        "the kernel has counted no kill for lack of memory, and does not say who sent the signal");
    finding.help = "see the scheduler's or the container's log for a limit on time or memory";
  } else if (signal == SIGSEGV || signal == SIGBUS || signal == SIGILL || signal == SIGFPE ||
             signal == SIGABRT) {
    finding.help =
        "native code crashed; run with PYTHONFAULTHANDLER=1 for the exact line, and check that extensions "
        "were built for this PyTorch";
  } else {
    if (signal == 0) finding.notes.emplace_back("the cause is unknown: its exit status could not be read");
    finding.help = "see the job's exit status, the scheduler's log and `dmesg`";
  }
}

// A thread of Gloo's that still frees its last work when Python shuts down is ended inside a destructor, and
// C++ then aborts the process. That comes so soon after the script's last line that no sample may show it.
void AddAbortAtExit(Finding& finding, const RankView& view) {
  const Rank& rank = view.rank;
  const auto is_gloo = [](const auto& entry) { return !entry.second.group.is_nccl(); };
  const auto is_in_call = [](const auto& entry) { return !entry.second.state.unfinished().empty(); };
  if (rank.exit->signal() != SIGABRT || rank.exception || rank.exit->phase() != pb::PHASE_OTHER ||
      std::ranges::none_of(rank.groups, is_gloo) || std::ranges::any_of(rank.groups, is_in_call))
    return;
  const auto runs_script = [&](uint64_t stack) {
    return (view.stacks().Activities(stack) & (kInScript | kInThread)) != 0;
  };
  // Where no stack can be read, none shows the script.
  const bool has_seen_script =
      Sum(rank.history.whole(), [&](const SampleKey& key) { return runs_script(key.stack); }).count > 0;
  constexpr const char* kFix = "call `dist.destroy_process_group()` at its end";
  if (!has_seen_script || runs_script(rank.exit->stack())) {
    finding.notes.push_back(absl::StrFormat(
        "if the script had reached its end, and the last output is `terminate called without an active "
        "exception`, this is PyTorch's own abort at exit: %s",
        kFix));
    return;
  }
  finding.message += " after its script had ended";
  finding.location.reset();
  finding.notes = {FormatCount(rank.history.steps(), "step") + " had finished",
                   "PyTorch can abort by itself when Python shuts down while Gloo's threads still run"};
  finding.help = absl::StrFormat("the script's work is done; to avoid the abort, %s", kFix);
}

// `stack` and `phase` are where the rank was when memory ran out.
void AddHoldersOfHost(Finding& finding, const RankView& view, uint64_t stack, pb::Phase phase) {
  const std::optional<MemoryUse> use = HostMemoryAtEnd(view);
  if (!use || !ExplainLackOfMemory(finding, view, *use)) AddGraphInValidation(finding, view, stack, phase);
}

Finding DeathOf(const RankView& view, const std::string& who, const pb::Exit& exit, uint64_t step) {
  Finding finding{.id = catalog::kProcessDied.id,
                  .kind = Finding::Kind::kEvent,
                  .severity = Severity::kError,
                  .first_step = step,
                  .last_step = step,
                  .location = PlaceOf(view.stacks(), exit.stack())};
  std::string note = FormatCount(step - 1, "step") + " had finished";
  // A DataLoader's worker has no phases of its own.
  if (!exit.was_loader_worker()) {
    absl::StrAppendFormat(&note, "; it was last seen in %s%s", PhaseName(exit.phase()),
                          finding.location ? ", at this line, a moment before" : "");
  } else if (finding.location) {
    note += "; it was last seen at this line, a moment before";
  }
  finding.notes.push_back(note);
  AddCauseOfDeath(finding, who, exit);
  // Some kernels do not count their kills, and some schedulers kill before the kernel does.
  const bool is_likely =
      exit.signal() == SIGKILL && !exit.killed_for_memory() && view.rank.holders.HostWasRunningOut();
  if (is_likely) {
    finding.message += ", most likely for lack of memory";
    finding.help = "use fewer workers or a smaller batch, or ask for more memory";
  }
  if (is_likely || exit.killed_for_memory()) {
    // The line is that of the holder from here on.
    finding.notes.front() = FormatCount(step - 1, "step") + " had finished";
    AddHoldersOfHost(finding, view, exit.stack(), exit.phase());
  }
  return finding;
}

bool LoaderHasRaised(const RankView& view) {
  const std::optional<pb::Exception>& exception = view.rank.exception;
  return exception && exception->type() != "KeyboardInterrupt" &&
         (view.stacks().Activities(exception->stack()) & kLoading) != 0;
}

// Memory often runs out before the first step, or in a job that only runs a model.
bool HasRunOutWithTensors(const Rank& rank) {
  return HasRunOutOnHost(rank) && rank.holders.Find(std::nullopt) != nullptr;
}

// An exception is no finding, unless it is how the machine says that descriptors or some memory ran out.
std::optional<Finding> Exhaustion(const RankView& view) {
  const Rank& rank = view.rank;
  const std::string& text = rank.exception->message();
  const bool of_workers = rank.worker_lacked_descriptors && LoaderHasRaised(view);
  const bool of_descriptors = of_workers || absl::StrContains(text, "Too many open files") ||
                              absl::StrContains(text, "items of ancdata");
  const bool of_shared_memory =
      absl::StrContains(text, "No space left on device") &&
      (absl::StrContains(text, "shared memory") || absl::StrContains(text, "</torch_"));
  if (!of_descriptors && !of_shared_memory && !HasRunOutOnHost(rank)) return std::nullopt;
  Finding finding = DeathOf(view, "", *rank.exit, rank.current_step());
  finding.location = PlaceOf(view.stacks(), rank.exception->stack());
  finding.notes = {absl::StrFormat("%s had finished when it raised %s",
                                   FormatCount(rank.history.steps(), "step"), rank.exception->type())};
  finding.message = "the job ended because /dev/shm, through which workers hand over batches, was full";
  finding.help = kEnlargeSharedMemory;
  if (of_descriptors) {
    finding.message =
        absl::StrFormat("the job ended because %s ran out of file descriptors (its limit is %s)",
                        of_workers ? "a loader worker" : "it", FormatCount(rank.exit->descriptor_limit()));
    finding.help =
        "close files, and `clone()` any batch that you keep, since each from a worker holds a descriptor; "
        "or raise `ulimit -n`";
  } else if (!of_shared_memory) {
    finding.message = "the job ended because it could not allocate memory";
    finding.help =
        "check the size that this line asks for, look for kept tensors, or use a smaller batch; `ulimit -a` "
        "shows the process's limits";
    AddHoldersOfHost(finding, view, rank.exception->stack(), rank.exit->phase());
  }
  return finding;
}

std::optional<Finding> DetectProcessDied(const RankView& view) {
  const Rank& rank = view.rank;
  const std::optional<Death>& worker =
      !rank.dead_worker && LoaderHasRaised(view) ? rank.suspect_worker : rank.dead_worker;
  if (!rank.Trains() && !worker && rank.pulse.phase() != pb::PHASE_DATA && !HasRunOutWithTensors(rank))
    return std::nullopt;
  if (rank.exit && !rank.exit->clean() && !IsAskedToEnd(rank.exit->signal()) &&
      !rank.exit->killed_as_stuck()) {
    Finding finding =
        DeathOf(view, absl::StrFormat("process %d", rank.info.pid()), *rank.exit, rank.current_step());
    AddAbortAtExit(finding, view);
    return finding;
  }
  if (worker) {
    return DeathOf(view, absl::StrFormat("loader worker %d", worker->pid), worker->exit, worker->step);
  }
  return rank.exit && rank.exception ? Exhaustion(view) : std::nullopt;
}

}  // namespace

constexpr FindingType catalog::kProcessDied = {
    .id = "process-died",
    .meaning = "A rank or a loader worker ended by a signal, or because something ran out.",
    .rule =
        "The process is gone without having run its exit. A cause is named only on evidence: the kernel's "
        "count of kills for lack of memory, a full `/dev/shm`, or an error about descriptors or memory. Any "
        "other exception, Ctrl-C and SIGTERM are ordinary endings. A SIGABRT after the script of a job with "
        "Gloo has ended is put down to PyTorch. Memory is given as the likely cause of a SIGKILL, or of a "
        "trace that "
        "stops without an ending, if under 5% of it was left or it was going that fast.",
    .fixes =
        "Follow the alert, which names who held the memory if that ran out. `dmesg` and the scheduler's log "
        "know who sent a SIGKILL.",
    .detectors = {{.pace = Pace::kUrgent, .of_rank = DetectProcessDied, .order = 50}},
    .explained_by = {{&kRankMismatch, Reach::kAfterwards},
                     {&kStuckStep, Reach::kAfterwards},
                     {&kDuplicateGpu, Reach::kAfterwards},
                     {&kWrongArch, Reach::kAfterwards},
                     {&kCudaError, Reach::kAfterwards}},
};

}  // namespace stallwatch
