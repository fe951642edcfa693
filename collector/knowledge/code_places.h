// Recognises what a thread is doing, and whose code it runs, from the files and functions on its Python
// stack.
//
// Compiling, saving a checkpoint or waiting in a debugger has no hook, but each passes through a known
// function of PyTorch, a framework or the standard library. A table in code_places.cc lists those functions.
// If a release renames one, its activity goes unrecognised and nothing reports that.
#pragma once

#include <cstdint>
#include <string_view>

namespace stallwatch {

// Each activity is one bit. AddOuterFrame combines those of a stack's frames.
enum Activity : uint32_t {
  kCompiling = 1 << 0,
  // Activation checkpointing runs a forward pass again.
  kRecomputing = 1 << 1,
  // The thread is in `iter(loader)`.
  kStartingLoader = 1 << 2,
  kLoaderWorker = 1 << 3,
  // A DataLoader makes a batch.
  kFetching = 1 << 4,
  kSaving = 1 << 5,
  // A prompt or a plot window waits for a person.
  kAwaitingUser = 1 << 6,
  kNotebookKernel = 1 << 7,
  kNotebookCell = 1 << 8,
  // The thread is in torch.distributed or DistributedDataParallel, or builds an extension.
  kPreparingTraining = 1 << 9,
  kDifferentiating = 1 << 10,
  kReentrantCheckpoint = 1 << 11,
  // A framework runs the training loop, and the user's frames outside it only start the training.
  kFrameworkLoop = 1 << 12,
  // Gradients are clipped, unscaled or zeroed, or weights averaged: part of an update, but outside the
  // optimizer.
  kTendingWeights = 1 << 13,
  kAwaitingBuildLock = 1 << 14,
  kRendezvous = 1 << 15,
  // A traceback is formatted, as anomaly detection does for every operator.
  kRecordingTraceback = 1 << 16,
  // The thread is anywhere in a DataLoader.
  kLoading = 1 << 17,
  // `multiprocessing` forked this process.
  kForked = 1 << 18,
  // The thread is in a pool's or a server's own loop, which is running no task.
  kAwaitingWork = 1 << 19,
  // The thread is in asyncio's own loop, which is running no coroutine.
  kInEventLoop = 1 << 20,
  kReadingQueue = 1 << 21,
  // `multiprocessing` started this process, in any way.
  kInChildProcess = 1 << 22,
  // The top level of a script or of a module is on the stack.
  kInScript = 1 << 23,
  // The stack has code that is not the standard library's, a pool's or a server's.
  kDoingWork = 1 << 24,
  // A socket waits for a connection.
  kAccepting = 1 << 25,
  // `threading` started this thread.
  kInThread = 1 << 26,
  // The thread is in the forward pass of an nn.Module.
  kInModule = 1 << 27,
  // The thread reads a queue or a pipe that another process fills.
  kAwaitingProcess = 1 << 28,
  // The thread waits in one of the standard library's own functions for that.
  kParked = 1 << 29,
  // The thread steps an environment, collects a rollout or generates text.
  kActing = 1 << 30,
  // A function on the stack is named for validation or testing.
  kValidating = 1U << 31,
};

uint32_t FrameActivities(std::string_view file, std::string_view function);

// Adds the next frame outwards to the activities of the frames inside it.
uint32_t AddOuterFrame(uint32_t inner_activities, uint32_t frame_activities);

// Returns whether `torch.compile` wrote the file. Its lines run kernels, and nobody can edit them.
bool IsGeneratedFile(std::string_view file);
// This also knows the function by which Inductor launches each kernel, which has no file.
bool IsGeneratedCode(std::string_view file, std::string_view function);

// Returns whether the file is part of Python's import system.
bool IsImportSystem(std::string_view file);

enum class Owner { kUser, kLibrary, kTorch, kPython };

// Files that PyTorch generates are PyTorch's, wherever they are kept.
Owner OwnerOfFile(std::string_view file, std::string_view torch_folder);

// Returns an installed file's path from its package's name on, and the path of a file below `working_folder`
// relative to that folder. Any other path stays whole.
std::string_view ShortPath(std::string_view file, std::string_view working_folder);

}  // namespace stallwatch
