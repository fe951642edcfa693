#include "shim/hooks/torch/models.h"

#include <algorithm>

#include "shim/python/api.h"
#include "shim/python/own_stack.h"

namespace stallwatch::shim {
namespace {

// The search for weights ends after this many modules, since a module may contain itself.
constexpr int kMaxModulesSearched = 256;

// The type is kept too, since a new module may get the address of one that has gone.
struct KnownModule {
  const PyObject* module = nullptr;
  const PyObject* type = nullptr;
  bool has_weights = false;
  bool was_outermost = false;
};
constinit KnownModule known_modules[1021] = {};

bool HasWeights(const Object& module, int& searched) {
  ++searched;
  // Scripted and quantised modules keep their weights out of sight.
  if (searched > kMaxModulesSearched || module.Attribute("_c") || module.Attribute("_packed_params"))
    return true;
  PyObject* value = nullptr;
  const Object weights = module.Attribute("_parameters");
  for (int64_t position = 0; weights && py.PyDict_Next(weights.get(), &position, nullptr, &value) != 0;) {
    if (value != py._Py_NoneStruct) return true;
  }
  const Object parts = module.Attribute("_modules");
  for (int64_t position = 0; parts && py.PyDict_Next(parts.get(), &position, nullptr, &value) != 0;) {
    if (HasWeights(Object::Borrow(value), searched)) return true;
  }
  return false;
}

const KnownModule& Know(uint64_t module) {
  auto* const object = reinterpret_cast<PyObject*>(module);
  KnownModule& known = known_modules[module % std::size(known_modules)];
  if (known.module != object || known.type != object->type) {
    int searched = 0;
    const bool has_weights = HasWeights(Object::Borrow(object), searched);
    known = {object, object->type, has_weights, has_weights && CountOpenCalls() == 1};
  }
  return known;
}

}  // namespace

bool IsModel(uint64_t module) { return Know(module).has_weights && CountOpenCalls() == 1; }

bool IsKnownAsModel(uint64_t module) { return Know(module).was_outermost; }

int64_t CountOpenCalls() {
  const Recording recording;
  const auto is_call = [](const PythonFrame& frame) { return FunctionIs(frame, "_call_impl"); };
  return recording ? std::ranges::count_if(WalkOwnStack(recording.scratch().frames), is_call) : 0;
}

}  // namespace stallwatch::shim
