// libcudart: graphs made by stream capture.
#include <algorithm>
#include <utility>

#include "core/launch.h"
#include "core/scheduler.h"
#include "core/streams.h"
#include "cudart/call.h"

namespace fake_gpu {
namespace {

// An instantiated graph is a copy, so one type serves both handles.
Graph* ToGraph(void* handle) { return static_cast<Graph*>(handle); }

cudaError_t Begin(cudaStream_t stream, cudaStreamCaptureMode mode) {
  const auto lock = Scheduler::Get().Lock();
  return BeginCapture(ToStream(stream), mode);
}

cudaError_t End(cudaStream_t stream, cudaGraph_t* graph) {
  const auto lock = Scheduler::Get().Lock();
  return EndCapture(ToStream(stream), reinterpret_cast<Graph**>(graph));
}

cudaError_t GetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status,
                           unsigned long long* id = nullptr, cudaGraph_t* graph = nullptr,
                           size_t* dependency_count = nullptr) {
  const auto lock = Scheduler::Get().Lock();
  const Capture* capture = ToStream(stream).capture.get();
  if (!capture) return Answer(status, cudaStreamCaptureStatusNone);
  if (id) *id = capture->graph->id;
  if (graph) *graph = reinterpret_cast<cudaGraph_t>(capture->graph.get());
  if (dependency_count) *dependency_count = 0;
  return Answer(status,
                capture->invalidated ? cudaStreamCaptureStatusInvalidated : cudaStreamCaptureStatusActive);
}

cudaError_t GetNodes(Graph& graph, cudaGraphNode_t* nodes, size_t* count) {
  *count = nodes ? std::min(*count, graph.nodes.size()) : graph.nodes.size();
  for (size_t index = 0; nodes && index < *count; ++index) {
    nodes[index] = reinterpret_cast<cudaGraphNode_t>(&graph.nodes[index]);
  }
  return cudaSuccess;
}

cudaError_t Instantiate(cudaGraphExec_t* executable, cudaGraph_t graph) {
  if (!graph) return cudaErrorInvalidValue;
  *executable = reinterpret_cast<cudaGraphExec_t>(new Graph(*ToGraph(graph)));
  return cudaSuccess;
}

cudaError_t Destroy(void* graph) {
  delete ToGraph(graph);
  return cudaSuccess;
}

}  // namespace

extern "C" {

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  return CALL(cudaStreamBeginCapture, 10000, Begin(stream, mode));
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  return CALL(cudaStreamEndCapture, 10000, End(stream, graph));
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  return CALL(cudaStreamIsCapturing, 10000, GetCaptureInfo(stream, status));
}

// CUDA 12's header renames this one to cudaStreamGetCaptureInfo_v2.
cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status,
                                     unsigned long long* id, cudaGraph_t* graph, const cudaGraphNode_t**,
#if CUDART_VERSION >= 13000
                                     const cudaGraphEdgeData**,
#endif
                                     size_t* dependency_count) {
  return CALL(cudaStreamGetCaptureInfo_v2, 11030,
              GetCaptureInfo(stream, status, id, graph, dependency_count));
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  std::swap(*mode, ThreadCaptureMode());
  return cudaSuccess;
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t* nodes, size_t* count) {
  return CALL(cudaGraphGetNodes, 10000, GetNodes(*ToGraph(graph), nodes, count));
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph, unsigned long long) {
  return CALL(cudaGraphInstantiate, 12000, Instantiate(executable, graph));
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph,
                                          unsigned long long) {
  return CALL(cudaGraphInstantiateWithFlags, 11040, Instantiate(executable, graph));
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  return CALL(cudaGraphLaunch, 10000, LaunchGraph(*ToGraph(executable), stream));
}

cudaError_t cudaGraphLaunch_ptsz(cudaGraphExec_t executable, cudaStream_t stream) {
  return CALL(cudaGraphLaunch_ptsz, 10000, LaunchGraph(*ToGraph(executable), PerThread(stream)));
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return CALL(cudaGraphDestroy, 10000, Destroy(graph)); }

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  return CALL(cudaGraphExecDestroy, 10000, Destroy(executable));
}

}  // extern "C"
}  // namespace fake_gpu
