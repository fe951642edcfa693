#include "collector/knowledge/code_places.h"

#include <algorithm>
#include <array>
#include <optional>

namespace stallwatch {
namespace {

struct Place {
  std::string_view file_part;
  // An empty name matches every function of the file.
  std::string_view function;
  Activity activity;
};

constexpr Place kPlaces[] = {
    {"/torch/_dynamo/convert_frame.py", "_compile", kCompiling},
    {"/torch/_inductor/compile_fx.py", "compile_fx_inner", kCompiling},
    {"/torch/_inductor/compile_fx.py", "bw_compiler", kCompiling},
    {"/torch/_inductor/compile_fx.py", "compile_fx_backward", kCompiling},
    {"/torch/_dynamo/backends/common.py", "_wrapped_bw_compiler", kCompiling},
    {"/triton/compiler/compiler.py", "compile", kCompiling},
    {"/torch/utils/checkpoint.py", "recompute_fn", kRecomputing},
    {"/torch/utils/checkpoint.py", "backward", kReentrantCheckpoint},
    {"/torch/autograd/__init__.py", "backward", kDifferentiating},
    {"/torch/autograd/__init__.py", "grad", kDifferentiating},
    {"/torch/utils/data/dataloader.py", "__iter__", kStartingLoader},
    {"/torch/utils/data/_utils/worker.py", "_worker_loop", kLoaderWorker},
    {"/torch/utils/data/_utils/fetch.py", "", kFetching},
    {"/torch/utils/data/dataloader.py", "", kLoading},
    {"/torch/utils/data/_utils/signal_handling.py", "", kLoading},
    {"/multiprocessing/popen_fork.py", "_launch", kForked},
    {"/torch/serialization.py", "save", kSaving},
    {"/torch/distributed/checkpoint/", "", kSaving},
    {"/safetensors/torch.py", "save_file", kSaving},
    {"/transformers/trainer.py", "_save_checkpoint", kSaving},
    {"/trainer/trainer.py", "save_checkpoint", kSaving},
    {"/accelerate/accelerator.py", "save_state", kSaving},
    {"/bdb.py", "", kAwaitingUser},
    {"/pdb.py", "interaction", kAwaitingUser},
    {"/pydevd.py", "do_wait_suspend", kAwaitingUser},
    {"/matplotlib/pyplot.py", "show", kAwaitingUser},
    {"/_pyrepl/", "multiline_input", kAwaitingUser},
    {"/IPython/terminal/interactiveshell.py", "prompt_for_code", kAwaitingUser},
    {"/ipykernel/kernelbase.py", "_input_request", kAwaitingUser},
    {"/ipykernel/kernelapp.py", "start", kNotebookKernel},
    {"/IPython/core/interactiveshell.py", "run_code", kNotebookCell},
    {"/torch/distributed/distributed_c10d.py", "", kPreparingTraining},
    {"/torch/nn/parallel/distributed.py", "", kPreparingTraining},
    {"/torch/utils/cpp_extension.py", "", kPreparingTraining},
    {"/torch/utils/file_baton.py", "wait", kAwaitingBuildLock},
    {"/torch/distributed/rendezvous.py", "", kRendezvous},
    {"/torch/distributed/distributed_c10d.py", "init_process_group", kRendezvous},
    {"/torch/distributed/distributed_c10d.py", "_new_process_group_helper", kRendezvous},
    {"/torch/fx/traceback.py", "format_stack", kRecordingTraceback},
    {"/traceback.py", "format_stack", kRecordingTraceback},
    {"/transformers/trainer.py", "train", kFrameworkLoop},
    {"/trainer/trainer.py", "fit", kFrameworkLoop},
    {"/ignite/engine/engine.py", "run", kFrameworkLoop},
    {"/fastai/learner.py", "fit", kFrameworkLoop},
    {"/mmengine/runner/runner.py", "train", kFrameworkLoop},
    {"/torch/nn/utils/clip_grad.py", "", kTendingWeights},
    {"/amp/grad_scaler.py", "", kTendingWeights},
    {"/torch/optim/swa_utils.py", "", kTendingWeights},
    {"/torch/nn/modules/module.py", "zero_grad", kTendingWeights},
    {"/concurrent/futures/process.py", "_process_worker", kAwaitingWork},
    {"/concurrent/futures/thread.py", "_worker", kAwaitingWork},
    {"/multiprocessing/pool.py", "worker", kAwaitingWork},
    {"/multiprocess/pool.py", "worker", kAwaitingWork},
    {"/loky/process_executor.py", "_process_worker", kAwaitingWork},
    {"/billiard/pool.py", "workloop", kAwaitingWork},
    {"/ray/_private/worker.py", "main_loop", kAwaitingWork},
    {"/distributed/threadpoolexecutor.py", "_worker", kAwaitingWork},
    {"/anyio/_backends/_asyncio.py", "run", kAwaitingWork},
    {"/socketserver.py", "serve_forever", kAwaitingWork},
    {"/http/server.py", "handle_one_request", kAwaitingWork},
    {"/socket.py", "accept", kAwaitingWork},
    {"/socket.py", "accept", kAccepting},
    {"/grpc/_server.py", "wait_for_termination", kAwaitingWork},
    {"/gradio/blocks.py", "block_thread", kAwaitingWork},
    {"/gunicorn/workers/", "", kAwaitingWork},
    {"/waitress/", "", kAwaitingWork},
    {"/asyncio/base_events.py", "run_forever", kInEventLoop},
    {"/asyncio/runners.py", "run", kInEventLoop},
    {"/queue.py", "get", kReadingQueue},
    {"/multiprocessing/queues.py", "get", kReadingQueue},
    {"/multiprocessing/connection.py", "recv", kReadingQueue},
    {"/multiprocessing/queues.py", "get", kAwaitingProcess},
    {"/multiprocessing/connection.py", "recv", kAwaitingProcess},
    {"/multiprocessing/process.py", "_bootstrap", kInChildProcess},
    {"/threading.py", "_bootstrap_inner", kInThread},
    {"/torch/nn/modules/module.py", "_call_impl", kInModule},
    {"/threading.py", "wait", kParked},
    {"/selectors.py", "select", kParked},
    {"/multiprocessing/connection.py", "_recv", kParked},
    {"/gymnasium/", "step", kActing},
    {"/gym/", "step", kActing},
    {"/pettingzoo/", "step", kActing},
    {"/dm_control/", "step", kActing},
    {"/torchrl/envs/", "step", kActing},
    {"", "step_wait", kActing},
    {"", "collect_rollouts", kActing},
};

// An idle worker or server has only these packages and the standard library inside its loop.
constexpr std::string_view kPlumbing[] = {"/loky/", "/billiard/", "/multiprocess/",
                                          "/grpc/", "/gunicorn/", "/waitress/"};

bool Contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

std::optional<std::string_view> InstalledPath(std::string_view file) {
  for (const std::string_view folder : {"/site-packages/", "/dist-packages/"}) {
    if (const size_t start = file.rfind(folder); start != std::string_view::npos) {
      return file.substr(start + folder.size());
    }
  }
  return std::nullopt;
}

bool IsBelow(std::string_view file, std::string_view folder) {
  return !folder.empty() && file.starts_with(folder) && file.substr(folder.size()).starts_with('/');
}

// Matches names such as `evaluate`, `_evaluation_step`, `validate` and `test_step`.
bool IsNamedForValidation(std::string_view function) {
  if (function.starts_with('_')) function.remove_prefix(1);
  return function.starts_with("eval") || function.starts_with("validat") || function.starts_with("test");
}

// A function with such a name acts only if it calls a module, since it may as well make up data. Its frame
// has both bits, which no other has, and AddOuterFrame keeps them only around a module's call.
constexpr uint32_t kActingIfInModule = kActing | kInModule;

bool IsNamedForActing(std::string_view function) {
  return std::ranges::any_of(std::array{"generate", "sample", "rollout", "collect", "play"},
                             [&](std::string_view word) { return function.starts_with(word); });
}

// Inductor names each file by a hash of its code, and keeps it in a folder named by two letters of that hash.
// The folder above those may be anywhere.
bool IsNamedByHash(std::string_view file) {
  constexpr size_t kNameLength = 52 + std::string_view(".py").size();
  if (file.size() < kNameLength + 4) return false;
  const std::string_view name = file.substr(file.size() - kNameLength);
  const std::string_view folder = file.substr(file.size() - kNameLength - 4, 4);
  return name.starts_with('c') && name.ends_with(".py") && folder.starts_with('/') && folder.ends_with('/') &&
         folder.substr(1, 2) == name.substr(1, 2);
}

}  // namespace

uint32_t FrameActivities(std::string_view file, std::string_view function) {
  // A top level always counts as work: in a library, even a pool's or a server's, it means that an import is
  // running.
  if (function == "<module>") return kInScript | kDoingWork;
  const bool is_plumbing =
      OwnerOfFile(file, "") == Owner::kPython ||
      std::ranges::any_of(kPlumbing, [&](std::string_view part) { return Contains(file, part); });
  uint32_t activities = is_plumbing ? 0U : kDoingWork;
  if (!is_plumbing && IsNamedForValidation(function)) activities |= kValidating;
  if (!is_plumbing && function != "collect_rollouts" && IsNamedForActing(function))
    activities |= kActingIfInModule;
  for (const Place& place : kPlaces) {
    if ((place.function.empty() || place.function == function) && Contains(file, place.file_part)) {
      activities |= place.activity;
    }
  }
  return activities;
}

uint32_t AddOuterFrame(uint32_t inner_activities, uint32_t frame_activities) {
  // A forked worker still has the frames in which its parent started it.
  if ((inner_activities & kLoaderWorker) != 0) return inner_activities | (frame_activities & kForked);
  // Frames outside the fork tell what the parent's thread was doing then, and nothing about this process.
  constexpr uint32_t kOfParentsThread = kInThread | kInModule | kReadingQueue | kAwaitingProcess;
  if ((inner_activities & kForked) != 0) frame_activities &= ~kOfParentsThread;
  if ((inner_activities & kDoingWork) != 0) frame_activities &= ~(kAwaitingWork | kInEventLoop);
  if ((frame_activities & kActingIfInModule) == kActingIfInModule && (inner_activities & kInModule) == 0)
    frame_activities &= ~kActingIfInModule;
  // A re-entrant checkpoint's backward first recomputes, and then differentiates.
  const bool recomputes =
      (frame_activities & kReentrantCheckpoint) != 0 && (inner_activities & kDifferentiating) == 0;
  return inner_activities | frame_activities | (recomputes ? kRecomputing : 0U);
}

bool IsGeneratedFile(std::string_view file) {
  return Contains(file, "/torchinductor_") || IsNamedByHash(file);
}

bool IsGeneratedCode(std::string_view file, std::string_view function) {
  return IsGeneratedFile(file) || (file == "<string>" && function == "launcher");
}

bool IsImportSystem(std::string_view file) { return file.starts_with("<frozen importlib"); }

Owner OwnerOfFile(std::string_view file, std::string_view torch_folder) {
  if (IsBelow(file, torch_folder) || IsGeneratedFile(file)) return Owner::kTorch;
  if (const auto installed = InstalledPath(file))
    return installed->starts_with("torch/") ? Owner::kTorch : Owner::kLibrary;
  if (file == "<string>" || file == "<stdin>" || file.starts_with("<ipython-") ||
      file.starts_with("<python-input")) {
    return Owner::kUser;
  }
  const bool standard = file.empty() || file.starts_with('<') || Contains(file, "/lib/python3.") ||
                        Contains(file, "/lib64/python3.");
  return standard ? Owner::kPython : Owner::kUser;
}

std::string_view ShortPath(std::string_view file, std::string_view working_folder) {
  if (const auto installed = InstalledPath(file)) return *installed;
  return IsBelow(file, working_folder) ? file.substr(working_folder.size() + 1) : file;
}

}  // namespace stallwatch
