#include "shim/hooks/torch/loss.h"

#include <algorithm>
#include <bit>
#include <optional>

#include "shim/core/handlers.h"
#include "shim/core/host_records.h"
#include "shim/events/gpu_state.h"
#include "shim/hooks/torch/tensors.h"
#include "shim/python/builtin_swap.h"
#include "shim/python/own_stack.h"

namespace stallwatch::shim {
namespace {

using wire::LossKind;

// A look at the loss takes up to 30 us with cold caches. So passes that are at least this far apart each get
// one, and quicker passes get one in each interval.
constexpr uint64_t kSlowPassNs = 25 * kMillisecond;
constexpr uint64_t kLossInterval = 100 * kMillisecond;

struct Format {
  int bits;
  int fraction_bits;
};

constexpr Format kFloat64{64, 52};

struct FloatType {
  LastingAttribute dtype;
  Format format;
};

constinit FloatType float_types[] = {{{"torch", "float32"}, {32, 23}},
                                     {{"torch", "bfloat16"}, {16, 7}},
                                     {{"torch", "float16"}, {16, 10}},
                                     {{"torch", "float64"}, kFloat64}};

constinit BuiltinFunction* real_item = nullptr;
constinit BuiltinFunction* real_float = nullptr;

// The GIL guards these. The references are weak, since a loss holds its graph.
constinit PyObject* last_root = nullptr;
constinit PyObject* last_read = nullptr;
constinit LossKind last_read_kind = LossKind::kFinite;
constinit std::optional<LossKind> written_loss;
constinit uint64_t last_pass_ns = 0;
constinit uint64_t next_loss_ns = 0;
constinit uint64_t passes_since_look = 0;

LossKind Classify(uint64_t bits, const Format& format) {
  const uint64_t fraction = (uint64_t{1} << format.fraction_bits) - 1;
  const uint64_t exponent = ((uint64_t{1} << (format.bits - 1)) - 1) & ~fraction;
  if ((bits & exponent) != exponent) return LossKind::kFinite;
  return (bits & fraction) != 0 ? LossKind::kNotANumber : LossKind::kInfinite;
}

STALLWATCH_COLD void RecordLoss(LossKind kind, uint64_t unseen_passes = 0) {
  if (written_loss == kind) return;
  if (const Recording recording; recording) {
    const uint64_t stack = CaptureStack(recording);
    written_loss = kind;
    WriteLoss(recording.Write(), kind, stack, unseen_passes);
  }
}

// Whether the tensor is no leaf of the autograd graph. For a view this asks its base, since a view's
// `is_leaf` may rebuild its part of the graph, which under anomaly detection runs Python code.
bool IsComputed(const Object& tensor) {
  static constinit TensorMember base_of("_base");
  static constinit TensorMember is_leaf("is_leaf");
  if (!IsPlainTensor(tensor)) return false;
  const Object base = base_of.Of(tensor);
  if (!base) return is_leaf.Of(tensor).IsFalse();
  return IsPlainTensor(base) && is_leaf.Of(base).IsFalse();
}

// `swap_tensors` refuses a tensor that has a weak reference, and PyTorch swaps weights when it loads or moves
// a model. Therefore only a computed tensor is remembered, and never a leaf such as a temperature that the
// job logs.
void RememberWeakly(PyObject*& reference, const Object& tensor) {
  Object::Own(std::exchange(reference, IsComputed(tensor) ? tensor.WeakReference().Release() : nullptr));
}

Object Recall(PyObject* reference) { return Object::Borrow(reference).Referent(); }

// A root of many elements is a model's output, or a loss for each sample. Some of those may be infinite or
// NaN on purpose, as masked logits are. Once the weights are lost, all of them are NaN.
std::optional<LossKind> ClassifyElements(const HostElements& elements, const Format& format) {
  constexpr int64_t kMaxElementsRead = 64;
  const int64_t reads = std::min(elements.count(), kMaxElementsRead);
  for (int64_t read = 0; read < reads; ++read) {
    // An odd stride does not keep to one column of a matrix whose width is a power of two.
    const std::optional<uint64_t> bits =
        elements.At(read * (elements.count() / reads | 1) % elements.count());
    if (!bits) return std::nullopt;
    const LossKind kind = Classify(*bits, format);
    if (elements.count() == 1) return kind;
    if (kind != LossKind::kNotANumber) return LossKind::kFinite;
  }
  return LossKind::kNotANumber;
}

STALLWATCH_COLD void ReadOnHost(const Object& loss, uint64_t unseen_passes) {
  if (!IsPlainTensor(loss)) return;
  const std::optional<HostElements> elements = HostElements::Of(loss);
  if (!elements) return;
  static constinit TensorMember dtype_of("dtype");
  const Object dtype = dtype_of.Of(loss);
  for (FloatType& type : float_types) {
    if (dtype.get() != type.dtype.get()) continue;
    if (const std::optional<LossKind> kind = ClassifyElements(*elements, type.format))
      RecordLoss(*kind, unseen_passes);
    return;
  }
}

bool IsSameScalar(const Object& root, const Object& read) {
  static constinit TensorMember count_of("numel");
  static constinit TensorMember address_of("data_ptr");
  if (!IsPlainTensor(root) || count_of.Of(root).Integer() != 1) return false;
  const int64_t address = address_of.Of(root).Integer();
  return address != 0 && address == address_of.Of(read).Integer();
}

PyObject* AfterScalarRead(void* self, PyObject* value) {
  if (value == nullptr || value->type != py.PyFloat_Type || !IsSteppingThread() || !HasLaunched())
    return value;
  const Object tensor = Object::Borrow(static_cast<PyObject*>(self));
  const LossKind kind = Classify(std::bit_cast<uint64_t>(py.PyFloat_AsDouble(value)), kFloat64);
  if (kind == written_loss || !IsPlainTensor(tensor)) return value;
  static constinit TensorMember requires_grad("requires_grad");
  // The loss is recognised by its memory, so that `loss.detach().item()` counts. While the loss lives, no
  // other tensor can be given that memory.
  if (IsSameScalar(Recall(last_root), tensor)) {
    RecordLoss(kind);
  } else if (requires_grad.Of(tensor).IsTrue()) {
    RememberWeakly(last_read, tensor);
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

// The job may read a loss on a GPU before its backward pass or after it.
STALLWATCH_HOT [[gnu::noinline, gnu::flatten]] void AwaitReadOfLoss(const Object& loss) {
  if (last_read != nullptr) [[unlikely]] {
    const Object read = Object::Own(std::exchange(last_read, nullptr));
    if (read.Referent().get() == loss.get()) RecordLoss(last_read_kind);
  }
  RememberWeakly(last_root, loss);
}

void ResetLoss() { written_loss.reset(); }
STALLWATCH_ADD_HANDLER(after_fork, ResetLoss)

}  // namespace

bool HookScalarReads() {
  SwapBuiltin(TensorBaseType(), "__float__", Float, real_float);
  return SwapBuiltin(TensorBaseType(), "item", Item, real_item);
}

void WatchLoss(PyObject* root, uint64_t now_ns) {
  if (root == nullptr) [[unlikely]] {
    return;
  }
  if (HasLaunched()) [[unlikely]] {
    AwaitReadOfLoss(Object::Borrow(root));
  }
  const uint64_t pass_ns = now_ns - std::exchange(last_pass_ns, now_ns);
  // One bad batch must not seem to last until the next interval.
  const bool was_finite = written_loss.value_or(LossKind::kFinite) == LossKind::kFinite;
  if (pass_ns < kSlowPassNs && now_ns < next_loss_ns && was_finite) [[likely]] {
    ++passes_since_look;
    return;
  }
  next_loss_ns = now_ns + kLossInterval;
  ReadOnHost(Object::Borrow(root), std::exchange(passes_since_look, 0));
}

}  // namespace stallwatch::shim
