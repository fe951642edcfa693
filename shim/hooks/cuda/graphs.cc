#include "shim/hooks/cuda/graphs.h"

#include <algorithm>

#include "shim/hooks/cuda/callbacks.h"
#include "shim/hooks/cuda/wrapper.h"

namespace stallwatch::shim {
namespace {

// A graph and each executable made from it have an entry. When all entries are taken, the oldest gives way.
struct GraphEntry {
  std::atomic<const void*> handle;  // Its release publishes `graph`.
  std::atomic<Graph> graph;
};

constinit GraphEntry graph_entries[1024] = {};
constinit std::atomic<size_t> entries_added{0};
constinit std::atomic<uint32_t> graphs_captured{0};
constinit std::atomic<bool> captured_backward{false};
constinit std::atomic<bool> captured_step{false};

GraphEntry* FindEntry(const void* handle) {
  const std::span used(graph_entries,
                       std::min(entries_added.load(std::memory_order_relaxed), std::size(graph_entries)));
  const auto found = std::ranges::find_if(
      used, [&](const GraphEntry& entry) { return entry.handle.load(std::memory_order_acquire) == handle; });
  return found != used.end() ? &*found : nullptr;
}

// A handle that is known already was destroyed, and its address used again.
void RememberGraph(const void* handle, Graph graph) {
  GraphEntry* entry = FindEntry(handle);
  if (entry == nullptr) entry = &graph_entries[entries_added.fetch_add(1) % std::size(graph_entries)];
  entry->graph.store(graph, std::memory_order_relaxed);
  entry->handle.store(handle, std::memory_order_release);
}

void CloseCapture() {
  uint32_t open = open_captures.load();
  while (open > 0 && !open_captures.compare_exchange_weak(open, open - 1)) continue;
}

struct BeginCapture {
  template <typename Call>
  cudaError_t operator()(const char* name, Call call) const {
    const bool is_first = open_captures.fetch_add(1) == 0;
    if (is_first) captured_backward = captured_step = false;
    if (shared_process != nullptr) shared_process->cuda.has_captured.store(1);
    before_capture();
    const cudaError_t result = OnlyErrors()(name, call);
    if (result != cudaSuccess) CloseCapture();
    return result;
  }
};

struct EndCapture {
  template <typename Call>
  cudaError_t operator()(const char* name, Call call) const {
    const cudaError_t result = OnlyErrors()(name, call);
    if (result == cudaSuccess && graph != nullptr) RememberGraph(*graph, {++graphs_captured, captured_step});
    CloseCapture();  // A capture that has failed ends too.
    return result;
  }

  cudaGraph_t* graph;
};

auto Instantiate(cudaGraphExec_t* executable, cudaGraph_t graph) {
  return OnSuccess{[=] {
    if (executable != nullptr) RememberGraph(*executable, FindGraph(graph));
  }};
}

}  // namespace

void NoteCapturedBoundary(wire::Event event, uint32_t flags) {
  const bool ends_backward = event == wire::Event::kBackwardEnd;
  if (ends_backward) captured_backward = true;
  // Without an optimizer, a step is a backward pass.
  const bool updates =
      event == wire::Event::kOptimizerEnd || (ends_backward && (flags & wire::kHasOptimizer) == 0);
  if (updates && captured_backward) captured_step = true;
}

Graph FindGraph(const void* handle) {
  const GraphEntry* entry = FindEntry(handle);
  return entry != nullptr ? entry->graph.load(std::memory_order_relaxed) : Graph();
}

// clang-format off
STALLWATCH_STREAMED(_ptsz, cudaStreamBeginCapture, (cudaStream_t s, cudaStreamCaptureMode m), (s, m), BeginCapture())
#define STALLWATCH_CAPTURE_TO_GRAPH(name)                                                                  \
  STALLWATCH_UNDECLARED(name,                                                                              \
      (cudaStream_t s, cudaGraph_t g, const void* d, const void* e, size_t n, cudaStreamCaptureMode m),    \
      (s, g, d, e, n, m), BeginCapture())
STALLWATCH_CAPTURE_TO_GRAPH(cudaStreamBeginCaptureToGraph)
STALLWATCH_CAPTURE_TO_GRAPH(cudaStreamBeginCaptureToGraph_ptsz)
STALLWATCH_STREAMED(_ptsz, cudaStreamEndCapture, (cudaStream_t s, cudaGraph_t* g), (s, g), EndCapture{g})

// CUDA 11 has five arguments and later versions three. All travel in registers, so one form serves.
STALLWATCH_UNDECLARED(cudaGraphInstantiate, (cudaGraphExec_t* e, cudaGraph_t g, void* a, void* b, size_t c),
    (e, g, a, b, c), Instantiate(e, g))
STALLWATCH_CUDA(cudaGraphInstantiateWithFlags, (cudaGraphExec_t* e, cudaGraph_t g, unsigned long long f),
    (e, g, f), Instantiate(e, g))
STALLWATCH_STREAMED(_ptsz, cudaGraphInstantiateWithParams,
    (cudaGraphExec_t* e, cudaGraph_t g, cudaGraphInstantiateParams* p), (e, g, p), Instantiate(e, g))
// clang-format on

}  // namespace stallwatch::shim
