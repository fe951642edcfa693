#include "collector/render/catalog.h"

#include "collector/base/finding_ids.h"

namespace stallwatch {
namespace {

constexpr Explanation kExplanations[] = {
    {id::kSlowBackward, "Backward is out of proportion to forward.",
     "Backward, without recomputation and waits for peers, takes 3.5 times forward "
     "(`STALLWATCH_BACKWARD_FACTOR`), and "
     "a profile of one step shows a loop of slices, or Python code inside backward. Any other operator must "
     "take 8 "
     "times forward, unless kernel times show that one kernel, and no matrix product, is half of backward. "
     "Twice forward is usual, and three times with checkpointing.",
     "A loop that slices a tensor makes a full-size gradient for every slice: slice once with `unbind`, or "
     "install "
     "the fused kernel that the loop stands in for. Make a slow hook or custom backward cheaper."},
    {id::kCpuFallback, "Work that was meant for a GPU runs on the CPU.",
     "Three steps launch nothing, and either the machine has an NVIDIA GPU, or your own code asked for CUDA "
     "and it did "
     "not start. An empty `CUDA_VISIBLE_DEVICES` means that the CPU is meant. It is also raised, as a "
     "lasting "
     "slowness, when forward copies a tensor to the host, computes there, and copies it back.",
     "Check the driver with `nvidia-smi` and `stallwatch doctor`. Install a CUDA build of PyTorch. Move the "
     "model and "
     "its batches with `.to(\"cuda\")`. Register constants as buffers, so that they move with the model."},
    {id::kStuckStep, "The job makes no progress.",
     "For 10 s (`STALLWATCH_STUCK_AFTER`; tripled before the first step), or for 5 times the longest silence "
     "that has "
     "ended, up to 5 minutes, neither a rank nor its workers pass a phase boundary, launch, do I/O or change "
     "their "
     "stack. While a CPU computes it is a note, and stuck only after 5 minutes. A debugger prompt, "
     "`input()`, a "
     "suspended job and an idle notebook are not stuck. Nor are a worker between tasks, a server between "
     "requests and an upload that advances. Ranks that wait for others are followed to the rank "
     "that is stuck, stopped or dead, or to a collective that all have reached and that does not end.",
     "The alert names the thread, its line and what it waits for, with advice for a lock inherited through "
     "fork, a "
     "stale build lock, a full pipe and a rendezvous. `stallwatch stacks` shows every thread. "
     "`STALLWATCH_KILL_STUCK` "
     "ends the stuck rank and those that wait for it, so that a scheduler can restart the job."},
    {id::kSlowStep, "One step took far longer than the others, but it worked.",
     "It took over 1 s (`STALLWATCH_SLOW_STEP`) and 5 times (`STALLWATCH_SLOW_STEP_FACTOR`) both the median "
     "and the mean "
     "of the steps before it. The first step, compiling, validation and the start of an epoch do not count, "
     "and a "
     "checkpoint is a note, as is a large graph that backward does not go through.",
     "Look at the lines that the alert gives, and at that step's batch."},
    {id::kSlowdown, "Steps have become slower than they were at first.",
     "Every stretch of the last 10 s or more is a quarter slower than every one at the start. It is a "
     "warning if the "
     "growth is in one phase or steps have more than doubled, and otherwise a note, since a shared machine "
     "can do that. On crowded cores it is always a note.",
     "Look at the lines that grew for a list, a graph or a tensor that gets longer with every step."},
    {id::kDataStarved, "Steps wait for batches.",
     "A lasting slowness in the data phase. On a GPU, only the time for which the GPU has run dry counts. "
     "Samples of "
     "the workers tell storage from too few workers and from a line that waits. Starting workers counts once "
     "it has "
     "happened twice more after the first epoch.",
     "Raise `num_workers` if cores are spare. Else make the line cheaper, or compute it beforehand. Pack "
     "small files "
     "into large ones on a local disk. Pass `persistent_workers=True`."},
    {id::kLoopOverhead, "Logging, saving, metrics or a loader of your own take much of each step.",
     "A lasting slowness of at least 5 ms a step outside the four phases, or in sleeps and I/O between the "
     "model and "
     "`backward()`. Clipping and a hand-written update do not count.",
     "Do it every N steps, or in a background thread. Move the making of batches into a DataLoader."},
    {id::kGcPause, "Python's garbage collector takes much of the time.",
     "A lasting slowness in collections, timed by `gc.callbacks`.",
     "Remove `gc.collect()` from the loop. Call `gc.freeze()` after set-up, and keep large data in arrays. "
     "Do not turn "
     "the collector off: cycles that hold tensors then use up memory."},
    {id::kRecompile, "Code is compiled again and again.",
     "More than three steps after the first have run `torch.compile`'s compiler, for a fifth of the time. It "
     "is also "
     "raised when the first launches keep the CPU busy for 15 s, as the driver's PTX compiler does.",
     "The alert gives the guard that failed. Pass changing numbers as tensors, and pad shapes or use "
     "`dynamic=True`. "
     "For PTX, build the library for this GPU."},
    {id::kDebugMode, "A debugging aid that slows every step was left on.",
     "Anomaly detection is on during backward, or `CUDA_LAUNCH_BLOCKING` is set in a GPU job, for 5 steps "
     "and 2 s.",
     "Turn it off, or silence this with `STALLWATCH_IGNORE=debug-mode` while you debug."},
    {id::kCpuContention, "The training thread waits for a core, or for swapped-out memory.",
     "A lasting slowness in the kernel's run queue. It is a warning where the job's own set-up is the cause: "
     "more "
     "threads than cores, over two workers a core, a narrow affinity or a cgroup's quota. Other programs "
     "make it a note.",
     "Set `OMP_NUM_THREADS` and `num_workers` to fit the cores that each rank has, or ask for more."},
    {id::kMemoryGrowth, "Memory grows with every step.",
     "Over 30 steps or more, the least memory of the trainer, its workers or its GPU rises in each quarter, "
     "by 400 MiB from the first to the last (`STALLWATCH_GROWTH_MIB`). It is a warning if the limit would be "
     "reached within 12 hours.",
     "Keep `.item()` or `.detach()` of outputs and losses, not the tensors. In data sets, hold large lists "
     "as NumPy "
     "arrays: forked workers copy every Python object that they read."},
    {id::kNonfiniteLoss, "The loss is NaN or infinite, so nothing is being learned.",
     "The tensor that backward starts from is not finite for three steps, or a GradScaler skips 30 updates "
     "in a row. "
     "No synchronisation is added, so a loss on a GPU is seen only if the job reads it with `.item()`.",
     "Go back to an earlier checkpoint. Check the batch, lower the learning rate, or clip gradients."},
    {id::kNoUpdates, "Batches go through the model, but the weights are not updated.",
     "The model is called with gradients from a place that has fed updates before, and no update has come "
     "for 10 s, for ten usual steps, and for ten times the longest wait for one. Passes that may be gradient "
     "accumulation get 60 s "
     "and a warning. So does a loop that has never updated, or 10 s if it calls `optimizer.zero_grad()`.",
     "Find what skips `backward()` or `optimizer.step()`. A guard against NaN should stop the job after a "
     "few batches in a row."},
    {id::kProcessDied, "A rank or a loader worker ended by a signal, or because something ran out.",
     "The process is gone without having run its exit. A cause is named only on evidence: the kernel's count "
     "of kills "
     "for lack of memory, a full `/dev/shm`, or an error about descriptors. An exception, Ctrl-C and SIGTERM "
     "are "
     "ordinary endings.",
     "Follow the alert. `dmesg` and the scheduler's log know who sent a SIGKILL."},
    {id::kLaunchBound, "The GPU waits for the host to launch a great many tiny kernels.",
     "A step has 1,000 launches or more, and the GPU is idle for half the time that they take. Without "
     "kernel times: "
     "the host spends under 40 us on each, and hardly waits for the GPU.",
     "Replace loops with batched operators, raise the batch size, or use `torch.compile` or CUDA graphs."},
    {id::kHostSync, "The GPU idles while the host reads values from it.",
     "A lasting slowness behind 8 or more synchronisations a step. Time in which the GPU is busy does not "
     "count.",
     "Compute with tensors in place of `.item()` and `if tensor`, or read them all at once with "
     "`.tolist()`."},
    {id::kAllocatorThrash, "Steady steps allocate and free GPU memory.",
     "A lasting slowness in `cudaMalloc` and `cudaFree`, which a settled job does not call.",
     "Remove `torch.cuda.empty_cache()`. If memory is nearly full, use a smaller batch or expandable "
     "segments."},
    {id::kSlowDtype, "The job computes in a number format that this GPU lacks hardware for.",
     "The GPU sets the pace, and much of its work is bfloat16 before capability 8.0, float16 on 6.1, or "
     "float64 on a "
     "GPU that is not made for it.",
     "Use float16 with a GradScaler, or float32."},
    {id::kGpuThrottled, "The GPU runs slower than it can.",
     "The GPU sets the pace, and three readings of NVML in a row show another process that computes on it, "
     "or a clock held under 85% of its top by heat or power. At the card's own power limit that is 60%.",
     "Check cooling and power with `nvidia-smi -q -d PERFORMANCE`, or choose another GPU."},
    {id::kWrongArch, "A library has no code for this GPU.",
     "A launch fails with \"no kernel image\", or with PTX too new for the driver.",
     "Rebuild the library with the `TORCH_CUDA_ARCH_LIST` that the alert gives."},
    {id::kCudaError, "The first CUDA error of the job.",
     "A call returns an error after which CUDA cannot be used, or the job ends of any other, such as out of "
     "memory.",
     "The call that reports a fault is rarely its cause: look at the kernels launched before it, and run "
     "with "
     "`CUDA_LAUNCH_BLOCKING=1`."},
    {id::kStraggler, "One rank comes late to collectives, and the others wait for it.",
     "A lasting slowness in the time that ranks wait for the last to arrive, which is the one that waits "
     "least, or "
     "whose NCCL kernels are shortest. It may be another rank in each step. Also, a rank that stays busy "
     "while the others "
     "wait 5 minutes for it.",
     "The alert carries that rank's own cause and line. Balance the batches, and do not log or save on one "
     "rank in every step."},
    {id::kCommBound, "The ranks arrive together, and the link between them is slow.",
     "A lasting slowness in communication that is neither hidden behind computing nor spent waiting for a "
     "late rank. NCCL needs kernel times for this. It is a note where some ranks are not seen, and pipelines "
     "are not judged.",
     "Check that NCCL uses the fast link (`NCCL_DEBUG=INFO`). Use larger batches or accumulation, or "
     "compress gradients."},
    {id::kRedundantAllreduce, "Gradients are reduced after every micro-batch, where once a step would do.",
     "A lasting slowness in DistributedDataParallel's reductions that no update follows. On a GPU without "
     "kernel times it is a note.",
     "Run all but the last micro-batch under `model.no_sync()`."},
    {id::kRankMismatch, "The ranks disagree on the next collective, and so wait for ever.",
     "For 10 s, ranks wait for each other in different collectives, or in NCCL calls of different sizes. Or "
     "a rank has ended normally without a collective that the others call.",
     "Give all ranks the same number of batches, or use `model.join()`. Call every collective on every "
     "rank."},
    {id::kDuplicateGpu, "Two ranks use one GPU.",
     "NCCL or PyTorch refuses a group in which two ranks have one device. With Gloo it is a warning, if they "
     "can "
     "see a GPU that no rank uses.",
     "Call `torch.cuda.set_device(int(os.environ[\"LOCAL_RANK\"]))` before anything else, and start no more "
     "ranks than GPUs."},
    {id::kHostSilent, "A host of the job has stopped reporting to `stallwatch serve`.",
     "The server has had nothing from it for 10 s (`STALLWATCH_STUCK_AFTER`). It is an error if other ranks "
     "wait for "
     "its ranks, and else a warning.",
     "If the job goes on, that host's collector has ended or cannot reach the server. Else check the machine "
     "and its network."},
};

static_assert(std::size(kExplanations) == id::kAll.size());

}  // namespace

std::span<const Explanation> Explanations() { return kExplanations; }

}  // namespace stallwatch
