#include "shim/hooks/torch/weights.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <optional>
#include <span>

#include "proto/clock.h"
#include "proto/wire.h"
#include "shim/core/export.h"
#include "shim/hooks/torch/tensors.h"
#include "shim/python/builtin_swap.h"

namespace stallwatch::shim {
namespace {

// A long run of passes without an update is looked at this often, because a look takes some tenths of a
// millisecond.
constexpr uint64_t kWeightsInterval = kSecond;
constexpr size_t kMaxNodes = 256;
constexpr size_t kMaxWeights = 16;
constexpr int64_t kElementsCompared = 16;

// A Weight holds no reference: a strong one would keep the model alive, and `swap_tensors` refuses a tensor
// that has a weak one. A weight is recognised by its address when a later graph has it too.
struct Weight {
  const PyObject* address = nullptr;
  int64_t version = 0;
  std::optional<uint64_t> elements;  // A hash of some elements, if they are on the host.
};

struct Weights {
  std::span<const Weight> all() const { return {weights, count}; }

  Weight weights[kMaxWeights] = {};
  size_t count = 0;
  bool are_parameters = false;
};

constinit BuiltinFunction* real_get_data = nullptr;
constinit std::atomic<bool> has_updated{false};

// The GIL guards these.
constinit uint64_t passes_without_update = 0;
constinit uint64_t usual_passes = 1;
constinit bool knows_usual_passes = false;
constinit uint64_t next_look_ns = 0;
constinit Weights last_seen;
constinit bool was_data_taken = false;

// A write through `tensor.data` leaves the tensor's version as it was.
PyObject* GetData(void* tensor, void* closure, void* c, void* d) {
  was_data_taken = true;
  return real_get_data(tensor, closure, c, d);
}

std::optional<uint64_t> HashElements(const Object& weight) {
  const std::optional<HostElements> elements = HostElements::Of(weight);
  if (!elements) return std::nullopt;
  uint64_t hash = 0;
  const int64_t reads = std::min(elements->count(), kElementsCompared);
  for (int64_t read = 0; read < reads; ++read)
    hash = (hash ^ elements->At(read * (elements->count() / reads)).value_or(0)) * 1099511628211 + 1;
  return hash;
}

// Returns the graph's leaves of that type that are nearest to the root.
Weights FindWeights(const Object& root, const Object& type) {
  Weights found;
  Object nodes[kMaxNodes];
  nodes[0] = root.Attribute("grad_fn");
  for (size_t next = 0, end = 1; next < end && found.count < kMaxWeights; ++next) {
    const Object& node = nodes[next];
    if (node && std::string_view(TypeOf(node.get()).name) == "AccumulateGrad") {
      const Object leaf = node.Attribute("variable");
      if (leaf.HasType(type.get()) && IsPlainTensor(leaf))
        found.weights[found.count++] = {leaf.get(), leaf.Attribute("_version").Integer(), HashElements(leaf)};
    }
    const Object edges = node.Attribute("next_functions");
    for (int64_t index = 0; index < edges.Size() && end < kMaxNodes; ++index) {
      Object input = edges.Item(index).Item(int64_t{0});
      if (input && std::ranges::count(std::span(nodes, end), input.get(), &Object::get) == 0)
        nodes[end++] = std::move(input);
    }
  }
  return found;
}

Weights FindWeights(const Object& root) {
  if (!IsPlainTensor(root)) return {};
  Weights parameters = FindWeights(root, Object::Module("torch.nn").Attribute("Parameter"));
  parameters.are_parameters = true;
  // Beside parameters, a plain leaf is more likely an input.
  return parameters.count > 0 ? parameters : FindWeights(root, Object::Module("torch").Attribute("Tensor"));
}

uint32_t Compare(const Weights& before, const Weights& now) {
  const bool may_be_written = was_data_taken || real_get_data == nullptr;
  size_t compared = 0;
  size_t changed = 0;
  size_t same = 0;
  for (const Weight& weight : now.all()) {
    const std::span<const Weight> earlier = before.all();
    const auto known = std::ranges::find(earlier, weight.address, &Weight::address);
    if (known == earlier.end()) continue;
    ++compared;
    const bool has_elements = weight.elements && known->elements;
    const bool elements_differ = has_elements && weight.elements != known->elements;
    // Other elements prove a change only in a parameter. Any other leaf may be a new input that has taken a
    // freed one's address.
    if (weight.version > known->version || (elements_differ && now.are_parameters)) {
      ++changed;
    } else if (!elements_differ && (has_elements || !may_be_written)) {
      ++same;
    }
  }
  // The two passes went through different models.
  if (compared == 0) return now.are_parameters ? 0U : wire::kWeightsUnseen;
  // A forward pass may change a few by itself, as an embedding with `max_norm` does.
  if (2 * changed > compared) return wire::kWeightsChanged;
  return same == compared ? wire::kWeightsSame : wire::kWeightsUnseen;
}

STALLWATCH_COLD uint32_t LookAtWeights(PyObject* root_or_null, bool is_first) {
  const Weights seen = FindWeights(Object::Borrow(root_or_null));
  const uint32_t outcome = is_first ? 0 : Compare(last_seen, seen);
  last_seen = seen;
  was_data_taken = false;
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
  if (has_updated.load(std::memory_order_relaxed)) [[likely]] {
    has_updated.store(false, std::memory_order_relaxed);
    // The first update shows how far the job accumulates. After it, one long validation must not make a like
    // number of hand-written updates seem usual.
    const uint64_t max_passes = STALLWATCH_USUALLY(knows_usual_passes) ? 2 * usual_passes + 8 : UINT64_MAX;
    usual_passes = std::clamp(passes_without_update, usual_passes, max_passes);
    knows_usual_passes = true;
    passes_without_update = 0;
  }
  ++passes_without_update;
  if (passes_without_update <= usual_passes) [[likely]] {
    return 0;
  }
  const uint64_t excess = passes_without_update - usual_passes;
  if (!std::has_single_bit(excess) && now_ns < next_look_ns) return 0;
  next_look_ns = now_ns + kWeightsInterval;
  return LookAtWeights(root, /*is_first=*/excess == 1);
}

void NoteUpdate() { has_updated.store(true, std::memory_order_relaxed); }

}  // namespace stallwatch::shim
