#include "shim/hooks/torch/module_tree.h"

#include <algorithm>
#include <cstring>

#include "shim/events/boundaries.h"
#include "shim/hooks/torch/api.h"
#include "shim/hooks/torch/module_paths.h"
#include "shim/hooks/torch/operator_stack.h"
#include "shim/hooks/torch/tensor_view.h"
#include "shim/hooks/torch/tensors.h"
#include "shim/python/own_stack.h"

namespace stallwatch::shim {
namespace {

constexpr int kMaxModulesSearchedForOwner = 4096;
constexpr int kMaxInputDepth = 3;
constexpr int64_t kMaxInputItems = 16;
constexpr size_t kFramesSearchedForModule = 32;
constexpr size_t kFramesThatTellModelsApart = 4;

// Maps addresses to numbers. The addresses are only compared, since their objects may have gone.
template <size_t size>
class AddressTable {
 public:
  uint32_t Find(uint64_t address) const { return entries_[PlaceOf(address)].number; }

  // Returns false if the table is too full.
  bool Set(uint64_t address, uint32_t number) {
    if (used_ == size / 2) return false;
    Entry& entry = entries_[PlaceOf(address)];
    if (entry.address == 0) places_[used_++] = &entry - entries_;
    entry = {address, number};
    return true;
  }

  // Only the used entries are written to, so that a small model touches few pages.
  void Clear() {
    for (const uint32_t place : std::span(places_, used_)) entries_[place] = {};
    used_ = 0;
  }

 private:
  struct Entry {
    uint64_t address;
    uint32_t number;
  };

  size_t PlaceOf(uint64_t address) const {
    size_t place = address / 64 % size;
    while (entries_[place].address != 0 && entries_[place].address != address) place = (place + 1) % size;
    return place;
  }

  Entry entries_[size];
  uint32_t places_[size / 2];
  size_t used_;
};

struct ModuleTree {
  // These are facts of a module that are not written.
  struct Kin {
    const PyObject* type;
    uint64_t callers;
    uint32_t last_child;
    uint32_t previous_sibling;
    bool has_weights;
    bool is_sequence_first;
  };

  WorkModuleRecord modules[2048];
  Kin kin[2048 + 1];  // The index is a module's number, and 0 is the parent of the models.
  uint32_t module_count;
  AddressTable<1 << 17> numbers;
  AddressTable<1 << 17> counted_weights;
  WorkBatchRecord batches[32];
  uint32_t batch_count;
  uint64_t module_of_batch;  // This address is only compared.
  bool awaits_batch;
  bool runs_inference;
  PythonFrame module_call;  // Only its file and its name are used.
};

constinit ModuleTree tree = {};

bool IsInSeries(std::string_view name, std::string_view stem) {
  return name.size() > stem.size() && name.starts_with(stem) &&
         name.find_first_not_of("0123456789*", stem.size()) == std::string_view::npos;
}

// Returns the number under which the module is listed, or its parent's if there is no room.
uint32_t ListModule(const Object& module, uint32_t parent, std::string_view name,
                    std::optional<std::string_view> stem) {
  WorkModuleRecord fresh{.parent = parent, .instances = 1};
  CopyText(name, fresh.name);
  // Models of one class, such as the two halves of a GAN, are told apart by the code that first calls them.
  PythonFrame frames[kFramesThatTellModelsApart];
  const uint64_t callers = parent == 0 ? HashFrames(WalkOwnStack(frames)) : 0;
  for (uint32_t number = tree.kin[parent].last_child; number != 0;
       number = tree.kin[number].previous_sibling) {
    WorkModuleRecord& known = tree.modules[number - 1];
    if (tree.kin[number].type != module.get()->type || tree.kin[number].callers != callers) continue;
    if (std::strcmp(known.name, fresh.name) != 0) {
      if (!stem || !IsInSeries(known.name, *stem)) continue;
      known.name[stem->size()] = '*';
      known.name[stem->size() + 1] = '\0';
    }
    ++known.instances;
    return number;
  }
  if (tree.module_count == std::size(tree.modules)) return parent;
  CopyText(TypeOf(module.get()).name, fresh.type);
  tree.modules[tree.module_count++] = fresh;
  tree.kin[tree.module_count] = {.type = module.get()->type,
                                 .callers = callers,
                                 .previous_sibling = tree.kin[parent].last_child,
                                 .is_sequence_first = module.Attribute("batch_first").IsFalse()};
  tree.kin[parent].last_child = tree.module_count;
  return tree.module_count;
}

// A weight that several modules share is counted at the first.
void CountWeights(const Object& module, uint32_t number) {
  static constinit TensorMember requires_grad("requires_grad");
  const Object weights = module.Attribute("_parameters");
  PyObject* value = nullptr;
  for (int64_t position = 0; weights && py.PyDict_Next(weights.get(), &position, nullptr, &value) != 0;) {
    const Object weight = Object::Borrow(value);
    const std::optional<TensorView> tensor = TensorView::OfObject(weight);
    if (!tensor) continue;
    for (uint32_t owner = number; owner != 0; owner = tree.modules[owner - 1].parent)
      tree.kin[owner].has_weights = true;
    const auto address = reinterpret_cast<uint64_t>(tensor->impl());
    if (tree.counted_weights.Find(address) != 0) continue;
    tree.counted_weights.Set(address, 1);
    tree.modules[number - 1].parameters += tensor->elements();
    // A subclass cannot be asked, and most weights are trained.
    if (!IsPlainTensor(weight) || requires_grad.Of(weight).IsTrue())
      tree.modules[number - 1].trained_parameters += tensor->elements();
  }
}

// Returns the module's number, or 0 if there is no room for it.
uint32_t AddTree(const Object& module, uint32_t parent, std::string_view name, const Object& siblings,
                 int depth) {
  const uint32_t number = ListModule(module, parent, name, StemOfSeries(name, siblings));
  if (number == 0 || !tree.numbers.Set(reinterpret_cast<uint64_t>(module.get()), number)) return 0;
  CountWeights(module, number);
  const Object parts = depth < kMaxModuleDepth ? module.Attribute("_modules") : Object();
  PyObject* key = nullptr;
  PyObject* part = nullptr;
  for (int64_t position = 0; parts && py.PyDict_Next(parts.get(), &position, &key, &part) != 0;) {
    if (part != py._Py_NoneStruct && tree.numbers.Find(reinterpret_cast<uint64_t>(part)) == 0)
      AddTree(Object::Borrow(part), number, TextOf(key), parts, depth + 1);
  }
  return number;
}

// Adds the tensors in the value, also those within tuples, lists and dictionaries.
void AddInputs(const Object& value, std::string_view keyword, int depth, WorkBatchRecord& batch) {
  if (!value || depth > kMaxInputDepth || batch.input_count == std::size(batch.inputs)) return;
  if (const std::optional<TensorView> tensor = TensorView::OfObject(value)) {
    WorkBatchRecord::Input& input = batch.inputs[batch.input_count++];
    input.tensor = tensor->Describe();
    return CopyText(keyword, input.keyword);
  }
  for (int64_t index = 0; index < std::min(value.Size(), kMaxInputItems); ++index)
    AddInputs(value.Item(index), keyword, depth + 1, batch);
  PyObject* key = nullptr;
  PyObject* item = nullptr;
  int64_t position = 0;
  // For anything but a dictionary, this finds no item.
  for (int64_t seen = 0; seen < kMaxInputItems && py.PyDict_Next(value.get(), &position, &key, &item) != 0;
       ++seen)
    AddInputs(Object::Borrow(item), TextOf(key), depth + 1, batch);
}

Object ArgumentOfCall(uint64_t frame, size_t index) {
  return Object::Borrow(reinterpret_cast<PyObject*>(ArgumentOf(frame, index)));
}

void AddInputsOfCall(uint64_t frame, WorkBatchRecord& batch) {
  AddInputs(ArgumentOfCall(frame, 1), "", 0, batch);
  AddInputs(ArgumentOfCall(frame, 2), "", 0, batch);
}

// The search ends when `modules_left` does, since a module may contain itself.
bool HasPart(const Object& module, const PyObject* wanted, int depth, int& modules_left) {
  --modules_left;
  const Object parts = depth < kMaxModuleDepth && modules_left > 0 ? module.Attribute("_modules") : Object();
  PyObject* part = nullptr;
  for (int64_t position = 0; parts && py.PyDict_Next(parts.get(), &position, nullptr, &part) != 0;) {
    if (part == wanted || HasPart(Object::Borrow(part), wanted, depth + 1, modules_left)) return true;
  }
  return false;
}

// A model's parts are often called from a method that is no module call, such as Lightning's `training_step`.
// Its `self` has their names.
void AddOwnerOf(const Object& module) {
  static constinit LastingAttribute module_class("torch.nn", "Module");
  if (module_class.get() == nullptr) return;
  int modules_left = kMaxModulesSearchedForOwner;
  PythonFrame frames[kFramesSearchedForModule];
  for (const PythonFrame& frame : WalkOwnStack(frames)) {
    const Object owner = Object::Borrow(FirstArgumentIfAny(frame));
    if (!owner || owner.get() == module.get() ||
        tree.numbers.Find(reinterpret_cast<uint64_t>(owner.get())) != 0)
      continue;
    if (py.PyType_IsSubtype(owner.get()->type, module_class.get()) != 0 &&
        HasPart(owner, module.get(), /*depth=*/0, modules_left)) {
      AddTree(owner, /*parent=*/0, "", Object(), /*depth=*/0);
      return;
    }
  }
}

// Returns the number of a module that is new to the profile, or 0.
uint32_t AddCalledModule(const Object& module, uint64_t frame) {
  // Within compiled code, a module that is no part of the model is one of the compiler's graphs.
  if (IsInScope(wire::kInCompiled) && TypeOf(module.get()).name == std::string_view("GraphModule")) return 0;
  // Weights that are all of a subclass, as under FSDP, can be read only once a plain tensor has been.
  WorkBatchRecord unused{};
  AddInputsOfCall(frame, unused);
  const uint32_t parent = RunningModule(/*last_frame=*/0);
  if (parent == 0) AddOwnerOf(module);
  const uint32_t number = tree.numbers.Find(reinterpret_cast<uint64_t>(module.get()));
  return number != 0 ? number : AddTree(module, parent, "", Object(), /*depth=*/0);
}

void NoteBatch(uint64_t frame, uint32_t number) {
  const bool counts = tree.kin[number].has_weights && (tree.runs_inference || torch.grad_enabled());
  if (tree.awaits_batch && counts && tree.batch_count < std::size(tree.batches)) {
    tree.awaits_batch = false;
    tree.module_of_batch = SelfOf(frame);
    WorkBatchRecord& batch = tree.batches[tree.batch_count++];
    batch = {.module = number};
    AddInputsOfCall(frame, batch);
  } else if (!tree.awaits_batch && counts && tree.module_of_batch == SelfOf(frame)) {
    ++tree.batches[tree.batch_count - 1].further_calls;
  }
  if (tree.awaits_batch || !tree.kin[number].is_sequence_first) return;
  ArgumentRecord& known = tree.batches[tree.batch_count - 1].sequence_first_input;
  const Object first = ArgumentOfCall(frame, 1).Item(int64_t{0});
  const std::optional<TensorView> input =
      TensorView::OfObject(first.Size() > 0 ? first.Item(1) : Object::Borrow(first.get()));
  if (input && !known.is_tensor) known = input->Describe();
}

}  // namespace

void ClearModuleTree(bool inference) {
  tree.module_count = 0;
  tree.kin[0] = {};
  tree.numbers.Clear();
  tree.counted_weights.Clear();
  tree.batch_count = 0;
  tree.awaits_batch = true;
  tree.runs_inference = inference;
}

void NoteModuleInProfile(uint64_t frame) {
  const Object module = ArgumentOfCall(frame, 0);
  PythonFrame innermost[1];
  if (!module || WalkOwnStack(innermost).empty()) return;
  tree.module_call = innermost[0];
  const auto address = reinterpret_cast<uint64_t>(module.get());
  uint32_t number = tree.numbers.Find(address);
  if (number == 0) number = AddCalledModule(module, frame);
  if (number == 0) return;
  NoteBatch(frame, number);
  uint64_t& stack = tree.modules[number - 1].stack;
  if (const Recording recording; recording && stack == 0) stack = CaptureOperatorStack(recording);
}

void AwaitNextBatch() { tree.awaits_batch = true; }

uint32_t RunningModule(uint64_t last_frame) {
  PythonFrame frames[kFramesSearchedForModule];
  for (const PythonFrame& frame : WalkOwnStack(frames)) {
    if (frame.address == last_frame) break;
    if (frame.name != tree.module_call.name || frame.file != tree.module_call.file) continue;
    if (const uint32_t number = tree.numbers.Find(SelfOf(frame.address)); number != 0) return number;
  }
  return 0;
}

std::span<const WorkModuleRecord> ProfiledModules() { return {tree.modules, tree.module_count}; }

std::span<const WorkBatchRecord> ProfiledBatches() { return {tree.batches, tree.batch_count}; }

}  // namespace stallwatch::shim
