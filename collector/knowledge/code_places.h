// Recognises what a thread is doing from the files and functions on its Python stack.
#pragma once

#include <cstdint>
#include <string_view>

namespace stallwatch {

// Bits. A stack has those of all its frames.
enum Activity : uint32_t {
  kCompiling = 1 << 0,
  kRecomputing = 1 << 1,     // the forward pass of a checkpoint, run again
  kStartingLoader = 1 << 2,  // iter(loader)
  kLoaderWorker = 1 << 3,
  kFetching = 1 << 4,  // making a batch
  kSaving = 1 << 5,
  kAwaitingUser = 1 << 6,  // a debugger prompt or a plot window
  kNotebookKernel = 1 << 7,
  kNotebookCell = 1 << 8,
  kPreparingTraining = 1 << 9,  // distributed set-up, or the build of an extension
  kDifferentiating = 1 << 10,
  kReentrantCheckpoint = 1 << 11,
  kFrameworkLoop = 1 << 12,   // the user's frames outside it only start the training
  kTendingWeights = 1 << 13,  // clipping, averaging, unscaling: part of an update, but outside the optimizer
  kAwaitingBuildLock = 1 << 14,
  kRendezvous = 1 << 15,
  kRecordingTraceback = 1 << 16,  // as anomaly detection does for every operator
  kLoading = 1 << 17,             // anywhere in a DataLoader
  kForked = 1 << 18,              // by multiprocessing
  kAwaitingWork = 1 << 19,        // in a pool's or a server's own loop, which is running no task
  kInEventLoop = 1 << 20,         // in asyncio's own loop, which is running no coroutine
  kReadingQueue = 1 << 21,
  kInChildProcess = 1 << 22,   // that multiprocessing started
  kInScript = 1 << 23,         // below the top level of a script or a module
  kDoingWork = 1 << 24,        // any code but the standard library's, a pool's or a server's
  kAccepting = 1 << 25,        // a connection
  kInThread = 1 << 26,         // that `threading` started
  kInModule = 1 << 27,         // in the forward pass of an nn.Module
  kAwaitingProcess = 1 << 28,  // reading a queue or a pipe that another process fills
};

uint32_t FrameActivities(std::string_view file, std::string_view function);

// Adds the next frame outwards to the activities of the frames inside it.
uint32_t AddOuterFrame(uint32_t inner_activities, uint32_t frame_activities);

enum class Owner { kUser, kLibrary, kTorch, kPython };

Owner OwnerOfFile(std::string_view file, std::string_view torch_folder);

// From the package's name on for an installed file, and relative to `working_folder` for one below it.
std::string_view ShortPath(std::string_view file, std::string_view working_folder);

}  // namespace stallwatch
