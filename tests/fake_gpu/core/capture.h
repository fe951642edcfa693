// Stream capture, by which PyTorch makes CUDA graphs: work that is submitted to a capturing stream becomes a
// node of a graph, and does not run.
//
// CUDA forbids many calls during a capture, and one such call spoils the whole graph. The same rules are
// enforced here, so that a test fails if a watcher makes a call that would break a real job's capture. Every
// function here needs the scheduler's lock.
#pragma once

#include <thread>
#include <vector>

#include "core/work.h"

namespace fake_gpu {

// The nodes are in the order of capture, which satisfies every dependency. A replay runs them one by one.
struct Graph {
  uint32_t id = 0;
  std::vector<Operation> nodes;
};

struct Capture {
  Stream* origin;
  std::vector<Stream*> streams;
  cudaStreamCaptureMode mode;
  std::thread::id thread;
  std::unique_ptr<Graph> graph;
  bool invalidated = false;
};

cudaError_t BeginCapture(Stream& stream, cudaStreamCaptureMode mode);
cudaError_t EndCapture(Stream& stream, Graph** graph);
cudaError_t CaptureOperation(Stream& stream, Operation operation);

// A wait on a captured event draws the stream into the capture.
cudaError_t JoinCapture(Stream& stream, const Event& event);

cudaError_t Invalidate(Capture& capture, cudaError_t error);

// Checks a call that is not ordered in a stream, such as cudaMalloc. During a capture in global mode, such a
// call fails on other threads too.
cudaError_t CheckUnsafeCall();
cudaError_t CheckLegacyStreamUse(int device);
cudaError_t CheckDeviceSynchronize(int device);

cudaStreamCaptureMode& ThreadCaptureMode();

}  // namespace fake_gpu
