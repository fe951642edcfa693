#include "shim/torch/constructions.h"

#include <algorithm>

#include "shim/python/own_stack.h"
#include "shim/torch/builtin_swap.h"

namespace stallwatch::shim {
namespace {

// A large model has thousands of layers, whose records would fill the ring. One tells where the model is
// made.
constexpr uint64_t kLayerInterval = 20 * kMillisecond;
// Losses and activations are modules too, but some training loops make those in every step.
constexpr std::string_view kFilesOfLayers[] = {"/nn/modules/linear.py", "/nn/modules/conv.py",
                                               "/nn/modules/sparse.py", "/nn/modules/rnn.py"};

constinit BuiltinFunction* real_log_api_usage = nullptr;
constinit uint64_t next_layer_ns = 0;  // The GIL guards it.

void Record(uint64_t optimizer) {
  if (const Recording recording; recording) {
    const uint64_t stack = CaptureStack(recording);
    recording.Write().Construction(stack, optimizer);
  }
}

STALLWATCH_COLD void LookAtCaller() {
  PythonFrame storage[2];
  const std::span<const PythonFrame> frames = WalkOwnStack(storage);
  if (frames.size() < 2 || !FunctionIs(frames[0], "__init__")) return;
  if (FileContains(frames[0], "/optim/optimizer.py")) return Record(FirstArgument(frames[0]));
  const auto holds_caller = [&](std::string_view file) { return FileContains(frames[1], file); };
  if (NowNs() < next_layer_ns || std::ranges::none_of(kFilesOfLayers, holds_caller)) return;
  next_layer_ns = NowNs() + kLayerInterval;
  Record(/*optimizer=*/0);
}

// The constructors of Optimizer and of Module both call this.
PyObject* LogApiUsage(void* a, void* b, void* c, void* d) {
  LookAtCaller();
  return real_log_api_usage(a, b, c, d);
}

}  // namespace

bool HookConstructions() {
  return SwapBuiltin(Object::Module("torch._C"), "_log_api_usage_once", LogApiUsage, real_log_api_usage);
}

void ResetConstructionsAfterFork() { next_layer_ns = 0; }

}  // namespace stallwatch::shim
