#include "shim/torch/weights.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <span>

#include "proto/clock.h"
#include "proto/wire.h"
#include "shim/core/export.h"
#include "shim/torch/builtin_swap.h"
#include "shim/torch/tensors.h"

namespace stallwatch::shim {
namespace {

// A look takes some tenths of a millisecond.
constexpr uint64_t kInterval = kSecond;
constexpr size_t kMostNodes = 256;
constexpr size_t kMostWeights = 16;
constexpr int64_t kElementsCompared = 16;

struct Weight {
  PyObject* reference;  // weak, so that the model can be freed
  uint64_t fingerprint;
};

constinit BuiltinFunction* real_get_data = nullptr;
constinit std::atomic<bool> has_updated{false};

// The GIL guards these.
constinit uint64_t passes_without_update = 0;
constinit uint64_t usual_passes = 1;
constinit uint64_t next_look_ns = 0;
constinit Weight weights[kMostWeights] = {};
constinit size_t weight_count = 0;
constinit bool was_data_taken = false;

// A write through `tensor.data` leaves the tensor's version as it was.
PyObject* GetData(void* tensor, void* closure, void* c, void* d) {
  was_data_taken = true;
  return real_get_data(tensor, closure, c, d);
}

uint64_t Fingerprint(const Object& weight) {
  uint64_t hash = 0;
  const auto add = [&](uint64_t value) { hash = (hash ^ value) * 1099511628211 + 1; };
  add(weight.Attribute("_version").Integer());
  add(weight.Call("data_ptr").Integer());
  if (const std::optional<HostElements> elements = HostElements::Of(weight)) {
    const int64_t reads = std::min(elements->count(), kElementsCompared);
    for (int64_t read = 0; read < reads; ++read)
      add(elements->At(read * (elements->count() / reads)).value_or(0));
  }
  return hash;
}

void ForgetWeights() {
  for (; weight_count > 0; --weight_count) py.Py_DecRef(weights[weight_count - 1].reference);
}

void Remember(const Object& weight) {
  Object reference = weight.WeakReference();
  // Python hands out the same weak reference again, so this finds a weight that the graph uses twice.
  if (!reference || weight_count == kMostWeights ||
      std::ranges::count(std::span(weights, weight_count), reference.get(), &Weight::reference) > 0)
    return;
  weights[weight_count++] = {reference.Release(), Fingerprint(weight)};
}

// Remembers the leaves of that type that are nearest to the root.
void FindWeights(const Object& root, const Object& type) {
  Object nodes[kMostNodes];
  nodes[0] = root.Attribute("grad_fn");
  for (size_t next = 0, end = 1; next < end && weight_count < kMostWeights; ++next) {
    const Object& node = nodes[next];
    if (node && std::string_view(TypeOf(node.get()).name) == "AccumulateGrad") {
      const Object leaf = node.Attribute("variable");
      if (leaf.HasType(type.get())) Remember(leaf);
    }
    const Object edges = node.Attribute("next_functions");
    for (int64_t index = 0; index < edges.Size() && end < kMostNodes; ++index) {
      Object input = edges.Item(index).Item(int64_t{0});
      if (input && std::ranges::count(std::span(nodes, end), input.get(), &Object::get) == 0)
        nodes[end++] = std::move(input);
    }
  }
}

uint32_t CompareWeights() {
  bool has_compared = false;
  bool has_read_elements = false;
  for (const Weight& known : std::span(weights, weight_count)) {
    const Object weight = Object::Borrow(known.reference).Referent();
    if (!IsPlainTensor(weight)) continue;
    if (Fingerprint(weight) != known.fingerprint) return wire::kWeightsChanged;
    has_compared = true;
    has_read_elements |= HostElements::Of(weight).has_value();
  }
  const bool may_be_written = was_data_taken || real_get_data == nullptr;
  return has_read_elements || (has_compared && !may_be_written) ? wire::kWeightsSame : wire::kWeightsUnseen;
}

STALLWATCH_COLD uint32_t Look(PyObject* root_or_null, bool is_first) {
  const uint32_t outcome = is_first ? 0 : CompareWeights();
  ForgetWeights();
  was_data_taken = false;
  const Object root = Object::Borrow(root_or_null);
  if (!IsPlainTensor(root)) return outcome;
  FindWeights(root, Object::Module("torch.nn").Attribute("Parameter"));
  // Beside parameters, a plain leaf is more likely an input.
  if (weight_count == 0) FindWeights(root, Object::Module("torch").Attribute("Tensor"));
  return outcome;
}

}  // namespace

void HookTensorData() {
  // A getter's definition begins as a method's does, with a name and a function.
  struct GetterDescriptor {
    PyObject header;
    PyObject* type_name_and_qualified_name[3];
    MethodDefinition* definition;
  };
  const Object getter = TensorBaseType().Attribute("data");
  if (!getter.HasType(py.PyGetSetDescr_Type)) return;
  SwapDefinition(*reinterpret_cast<GetterDescriptor*>(getter.get())->definition, GetData, real_get_data);
}

STALLWATCH_HOT uint32_t WatchWeights(PyObject* root, uint64_t now_ns) {
  if (has_updated.exchange(false, std::memory_order_relaxed)) {
    // One long validation must not make a like number of hand-written updates seem usual.
    usual_passes = std::clamp(passes_without_update, usual_passes, 2 * usual_passes + 8);
    passes_without_update = 0;
  }
  if (++passes_without_update <= usual_passes) return 0;
  const uint64_t excess = passes_without_update - usual_passes;
  if (!std::has_single_bit(excess) && now_ns < next_look_ns) return 0;
  next_look_ns = now_ns + kInterval;
  return Look(root, /*is_first=*/excess == 1);
}

void NoteUpdate() { has_updated.store(true, std::memory_order_relaxed); }

}  // namespace stallwatch::shim
