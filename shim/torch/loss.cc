#include "shim/torch/loss.h"

#include <bit>
#include <cstring>
#include <optional>

#include "shim/core/host_records.h"
#include "shim/python/in_place.h"
#include "shim/python/own_stack.h"
#include "shim/torch/builtin_swap.h"

namespace stallwatch::shim {
namespace {

using wire::LossKind;

// With cold caches a look takes up to 20 us.
constexpr uint64_t kInterval = 25 * kMillisecond;

struct Format {
  const char* dtype;
  int bits;
  int fraction_bits;
};

constexpr Format kFormats[] = {
    {"float32", 32, 23}, {"bfloat16", 16, 7}, {"float16", 16, 10}, {"float64", 64, 52}};

constinit BuiltinFunction* real_item = nullptr;
constinit BuiltinFunction* real_float = nullptr;

// The GIL guards these. The references are weak, since a loss holds its graph.
constinit PyObject* last_root = nullptr;
constinit PyObject* last_read = nullptr;
constinit LossKind last_read_kind = LossKind::kFinite;
constinit std::optional<LossKind> written;
constinit uint64_t next_ns = 0;

LossKind Classify(uint64_t bits, const Format& format) {
  const uint64_t fraction = (uint64_t{1} << format.fraction_bits) - 1;
  const uint64_t exponent = ((uint64_t{1} << (format.bits - 1)) - 1) & ~fraction;
  if ((bits & exponent) != exponent) return LossKind::kFinite;
  return (bits & fraction) != 0 ? LossKind::kNotANumber : LossKind::kInfinite;
}

void Record(LossKind kind) {
  if (written == kind) return;
  if (const Recording recording; recording) {
    const uint64_t stack = CaptureStack(recording);
    WriteLoss(recording.Write(), *(written = kind), stack);
  }
}

// For a subclass, or under a mode, each of our questions would run the job's own code.
bool IsPlainTensor(const Object& tensor) {
  return tensor && tensor.get()->type == Object::Module("torch").Attribute("Tensor").get() &&
         !Object::Module("torch._C").Call("_is_torch_function_mode_enabled").IsTrue();
}

bool UsesGpu() {
  return follows_gpu.load(std::memory_order_relaxed) &&
         shared_process->cuda.last_launches.launched.load(std::memory_order_relaxed) > 0;
}

void Remember(PyObject*& reference, const Object& tensor) {
  Object::Own(std::exchange(reference, Object::Own(py.PyWeakref_NewRef(tensor.get(), nullptr)).Release()));
}

Object Recall(PyObject* reference) { return Object::Borrow(reference).Call("__call__"); }

void ReadOnHost(const Object& loss) {
  if (!loss.Attribute("is_cpu").IsTrue() || loss.Call("numel").Integer() < 1) return;
  const Object dtype = loss.Attribute("dtype");
  for (const Format& format : kFormats) {
    if (dtype.get() != Object::Module("torch").Attribute(format.dtype).get()) continue;
    const auto* address = reinterpret_cast<const void*>(loss.Call("data_ptr").Integer());
    if (address == nullptr) return;
    uint64_t bits = 0;
    std::memcpy(&bits, address, format.bits / 8);
    return Record(Classify(bits, format));
  }
}

PyObject* AfterScalarRead(void* self, PyObject* value) {
  if (value == nullptr || value->type != py.PyFloat_Type || !IsSteppingThread() || !UsesGpu()) return value;
  const Object tensor = Object::Borrow(static_cast<PyObject*>(self));
  const LossKind kind = Classify(std::bit_cast<uint64_t>(py.PyFloat_AsDouble(value)), kFormats[3]);
  if (kind == written || !IsPlainTensor(tensor)) return value;
  // By its memory, so that `loss.detach().item()` counts. While the loss lives, nothing else has that.
  const Object root = Recall(last_root);
  if (IsPlainTensor(root) && root.Call("data_ptr").Integer() == tensor.Call("data_ptr").Integer()) {
    Record(kind);
  } else if (tensor.Attribute("requires_grad").IsTrue()) {
    Remember(last_read, tensor);
    last_read_kind = kind;
  }
  return value;
}

PyObject* Item(void* self, void* b, void* c, void* d) {
  return AfterScalarRead(self, real_item(self, b, c, d));
}

PyObject* Float(void* self, void* b, void* c, void* d) {
  return AfterScalarRead(self, real_float(self, b, c, d));
}

STALLWATCH_COLD void LookAtLoss(PyObject* arguments, uint64_t now_ns) {
  PyObject* const root = TupleItem(TupleItem(arguments, 0), 0);
  if (root == nullptr) return;
  const Object loss = Object::Borrow(root);
  if (UsesGpu()) {
    if (last_read != nullptr && Recall(last_read).get() == loss.get()) Record(last_read_kind);
    Object::Own(std::exchange(last_read, nullptr));
    Remember(last_root, loss);
  }
  if (now_ns < next_ns) return;
  next_ns = now_ns + kInterval;
  if (IsPlainTensor(loss)) ReadOnHost(loss);
}

}  // namespace

bool HookScalarReads() {
  const Object tensor_type = Object::Module("torch._C").Attribute("TensorBase");
  const Object older_type = Object::Module("torch._C").Attribute("_TensorBase");
  SwapBuiltin(tensor_type ? tensor_type : older_type, "__float__", Float, real_float);
  return SwapBuiltin(tensor_type ? tensor_type : older_type, "item", Item, real_item);
}

void WatchLoss(PyObject* arguments, uint64_t now_ns) {
  if (now_ns >= next_ns || UsesGpu()) LookAtLoss(arguments, now_ns);
}

void ResetLossAfterFork() { written.reset(); }

}  // namespace stallwatch::shim
