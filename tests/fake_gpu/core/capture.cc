#include "core/capture.h"

#include <algorithm>

namespace fake_gpu {
namespace {

std::vector<std::shared_ptr<Capture>>& OpenCaptures() {
  static auto* const captures = new std::vector<std::shared_ptr<Capture>>;
  return *captures;
}

template <typename Predicate>
cudaError_t InvalidateIf(cudaError_t error, Predicate broken) {
  cudaError_t result = cudaSuccess;
  for (const auto& capture : OpenCaptures()) {
    if (broken(*capture)) result = Invalidate(*capture, error);
  }
  return result;
}

}  // namespace

cudaError_t BeginCapture(Stream& stream, cudaStreamCaptureMode mode) {
  static uint32_t last_graph = 0;
  if (stream.legacy) return cudaErrorStreamCaptureUnsupported;
  if (stream.capture) return cudaErrorIllegalState;
  stream.capture = std::make_shared<Capture>(
      Capture{&stream, {&stream}, mode, std::this_thread::get_id(), std::make_unique<Graph>()});
  stream.capture->graph->id = ++last_graph;
  OpenCaptures().push_back(stream.capture);
  return cudaSuccess;
}

cudaError_t EndCapture(Stream& stream, Graph** graph) {
  *graph = nullptr;
  const std::shared_ptr<Capture> capture = stream.capture;
  if (!capture) return cudaErrorIllegalState;
  if (capture->origin != &stream) return Invalidate(*capture, cudaErrorStreamCaptureUnmatched);
  if (capture->mode != cudaStreamCaptureModeRelaxed && capture->thread != std::this_thread::get_id()) {
    return cudaErrorStreamCaptureWrongThread;
  }
  const bool joined = std::ranges::all_of(
      capture->streams, [&](Stream* branch) { return stream.front[branch] == branch->front[branch]; });
  for (Stream* branch : capture->streams) {
    branch->capture = nullptr;
    branch->front.clear();
  }
  std::erase(OpenCaptures(), capture);
  if (capture->invalidated) return cudaErrorStreamCaptureInvalidated;
  if (!joined) return cudaErrorStreamCaptureUnjoined;
  *graph = capture->graph.release();
  return cudaSuccess;
}

cudaError_t CaptureOperation(Stream& stream, Operation operation) {
  if (stream.capture->invalidated) return cudaErrorStreamCaptureInvalidated;
  operation.via = Operation::Via::kGraph;
  operation.graph = stream.capture->graph->id;
  stream.capture->graph->nodes.push_back(std::move(operation));
  ++stream.front[&stream];
  return cudaSuccess;
}

cudaError_t JoinCapture(Stream& stream, const Event& event) {
  const std::shared_ptr<Capture> capture = event.capture.lock();
  if (stream.legacy) return Invalidate(*capture, cudaErrorStreamCaptureImplicit);
  if (stream.capture && stream.capture != capture) return Invalidate(*capture, cudaErrorStreamCaptureMerge);
  if (!stream.capture) {
    stream.capture = capture;
    capture->streams.push_back(&stream);
  }
  for (const auto& [branch, count] : event.front)
    stream.front[branch] = std::max(stream.front[branch], count);
  return cudaSuccess;
}

cudaError_t Invalidate(Capture& capture, cudaError_t error) {
  capture.invalidated = true;
  return error;
}

cudaError_t CheckUnsafeCall() {
  const cudaStreamCaptureMode mine = ThreadCaptureMode();
  if (mine == cudaStreamCaptureModeRelaxed) return cudaSuccess;
  return InvalidateIf(cudaErrorStreamCaptureUnsupported, [&](const Capture& capture) {
    if (capture.thread == std::this_thread::get_id()) return capture.mode != cudaStreamCaptureModeRelaxed;
    return capture.mode == cudaStreamCaptureModeGlobal && mine == cudaStreamCaptureModeGlobal;
  });
}

cudaError_t CheckLegacyStreamUse(int device) {
  return InvalidateIf(cudaErrorStreamCaptureImplicit, [&](const Capture& capture) {
    return std::ranges::any_of(
        capture.streams, [&](const Stream* stream) { return stream->blocking && stream->device == device; });
  });
}

cudaError_t CheckDeviceSynchronize(int device) {
  return InvalidateIf(cudaErrorStreamCaptureUnsupported,
                      [&](const Capture& capture) { return capture.origin->device == device; });
}

cudaStreamCaptureMode& ThreadCaptureMode() {
  thread_local cudaStreamCaptureMode mode = cudaStreamCaptureModeGlobal;
  return mode;
}

}  // namespace fake_gpu
