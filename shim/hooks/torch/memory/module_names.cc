#include "shim/hooks/torch/memory/module_names.h"

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <functional>
#include <ranges>

#include "shim/hooks/torch/memory/listed_blocks.h"
#include "shim/hooks/torch/memory/pools.h"
#include "shim/hooks/torch/module_paths.h"
#include "shim/hooks/torch/spin_lock.h"
#include "shim/hooks/torch/tensor_view.h"
#include "shim/hooks/torch/tensors.h"
#include "shim/python/own_stack.h"

namespace stallwatch::shim {
namespace {

// A forward pass that makes a module each time has its model read each time. Reading may therefore take only
// one part in this many of the job's time, of which it can save up 100 ms.
constexpr uint64_t kTimeForEachReading = 2000;
constexpr uint64_t kLongestSavingForReadings = 200 * kSecond;
// The module that was unknown may never be called again.
constexpr uint32_t kMaxCallsOfKnownModules = 20'000;

// The address and the type are only compared, since the module may have gone.
struct NamedModule {
  uint64_t address;
  const PyObject* type;
  uint32_t reading;     // This tells the model, and counts from 1.
  uint32_t next_batch;  // This follows the last batch for which the module allocated a block.
  uint16_t name;
  bool has_weights;
};

struct ModuleNames {
  NamedModule modules[1 << 15];
  uint32_t module_count;
  ModuleName names[2048];
  size_t hashes[2048];
  uint16_t name_count;
};

constinit ModuleNames named = {};  // MemoryLock guards it.
constinit std::atomic<bool> must_read_again{false};
// The GIL guards these.
constinit uint32_t readings = 0;
constinit uint64_t next_reading_ns = 0;
constinit uint32_t calls_of_known_modules = 0;

NamedModule& PlaceOfModule(uint64_t address) {
  size_t place = ((address * 0x9E3779B97F4A7C15) >> 40) % std::size(named.modules);
  while (named.modules[place].address != 0 && named.modules[place].address != address)
    place = (place + 1) % std::size(named.modules);
  return named.modules[place];
}

bool IsNamed(const Object& module) {
  const MemoryLock lock;
  return PlaceOfModule(reinterpret_cast<uint64_t>(module.get())).type == module.get()->type;
}

uint16_t NumberOfName(const ModuleName& name) {
  const std::string_view bytes(reinterpret_cast<const char*>(&name), sizeof(name));
  const size_t hash = std::hash<std::string_view>()(bytes);
  const size_t place = std::find(named.hashes, named.hashes + named.name_count, hash) - named.hashes;
  if (place == std::size(named.names)) return 0;
  if (place == named.name_count) {
    named.names[place] = name;
    named.hashes[place] = hash;
    ++named.name_count;
  }
  return place + 1;
}

// Returns false if this reading has come to the module before, or there is no room for it.
bool SetName(const Object& module, const ModuleName& name, bool has_weights) {
  const MemoryLock lock;
  const auto address = reinterpret_cast<uint64_t>(module.get());
  NamedModule& entry = PlaceOfModule(address);
  if (entry.reading == readings || (entry.address == 0 && named.module_count == std::size(named.modules) / 2))
    return false;
  named.module_count += entry.address == 0 ? 1 : 0;
  entry = {address, module.get()->type, readings, entry.next_batch, NumberOfName(name), has_weights};
  return true;
}

// Returns whether the dictionary has any tensor.
bool MarkWeights(const Object& tensors, bool may_be_trained) {
  static constinit TensorMember requires_grad("requires_grad");
  bool has_any = false;
  PyObject* value = nullptr;
  for (int64_t position = 0; tensors && py.PyDict_Next(tensors.get(), &position, nullptr, &value) != 0;) {
    const Object weight = Object::Borrow(value);
    // A DTensor has no memory of its own.
    const Object shard = weight.Attribute("_local_tensor");
    const std::optional<TensorView> tensor = TensorView::OfObject(shard ? shard : weight);
    if (!tensor) continue;
    has_any = true;
    // A subclass cannot be asked, and most weights are trained.
    const bool is_trained = may_be_trained && (!IsPlainTensor(weight) || requires_grad.Of(weight).IsTrue());
    if (const uint64_t address = tensor->AddressOfStorage(); address != 0) MarkAsWeight(address, is_trained);
  }
  return has_any;
}

// These wrappers hold the user's module under a name that the user has not chosen.
bool IsNameOfWrapped(std::string_view name, std::string_view outer_type) {
  return name == "_orig_mod" || name.ends_with("_wrapped_module") ||
         (name == "module" && (outer_type.ends_with("DataParallel") || outer_type == "DeepSpeedEngine"));
}

// A model has an empty path, and goes by the name of its class.
void NameTree(const Object& module, std::string_view path, int depth) {
  const std::string_view type = TypeOf(module.get()).name;
  ModuleName name{};
  CopyText(path.empty() ? type : path, name.path);
  CopyText(type, name.type);
  MarkWeights(module.Attribute("_buffers"), /*may_be_trained=*/false);
  if (!SetName(module, name, MarkWeights(module.Attribute("_parameters"), /*may_be_trained=*/true))) return;
  const Object parts = depth < kMaxModuleDepth ? module.Attribute("_modules") : Object();
  PyObject* key = nullptr;
  PyObject* part = nullptr;
  for (int64_t position = 0; parts && py.PyDict_Next(parts.get(), &position, &key, &part) != 0;) {
    if (part == py._Py_NoneStruct) continue;
    const std::optional<std::string_view> stem = StemOfSeries(TextOf(key), parts);
    const std::string_view own = stem.value_or(TextOf(key));
    // A bare number would say nothing.
    const bool has_outer = !path.empty() || own.empty();
    char inner[2 * sizeof(name.path)];
    std::snprintf(inner, sizeof(inner), "%s%s%.*s%s", has_outer ? name.path : "", has_outer ? "." : "",
                  static_cast<int>(own.size()), own.data(), stem ? "*" : "");
    NameTree(Object::Borrow(part), IsNameOfWrapped(own, type) ? path : inner, depth + 1);
  }
}

Object ModuleOfFrame(uint64_t frame) { return Object::Borrow(reinterpret_cast<PyObject*>(SelfOf(frame))); }

Object OutermostModule() {
  const Recording recording;
  if (!recording) return {};
  const std::span<const PythonFrame> frames = WalkOwnStack(recording.scratch().frames);
  if (frames.empty()) return {};
  name_of_module_call.store(frames.front().name, std::memory_order_relaxed);
  const auto is_call = [&](const PythonFrame& frame) {
    return frame.name == frames.front().name && frame.file == frames.front().file;
  };
  return ModuleOfFrame(std::ranges::find_if(std::views::reverse(frames), is_call)->address);
}

void ReadModel(const Object& model) {
  ++readings;
  NameTree(model, "", /*depth=*/0);
}

// Most of the modules in a table that fills up have gone, and the others will be named again.
void MakeRoomForModules() {
  const MemoryLock lock;
  if (named.module_count < std::size(named.modules) / 2) return;
  std::ranges::fill(named.modules, NamedModule{});
  named.module_count = 0;
}

}  // namespace

STALLWATCH_COLD void NameModulesIfUnknown(uint64_t frame) {
  const Object module = ModuleOfFrame(frame);
  if (!module) return;
  const bool is_known = !must_read_again.exchange(false) && IsNamed(module);
  ++calls_of_known_modules;
  if (is_known && calls_of_known_modules < kMaxCallsOfKnownModules) return;
  calls_of_known_modules = 0;
  wants_module_names.store(false, std::memory_order_relaxed);
  const uint64_t begin_ns = NowNs();
  if (is_known || begin_ns < next_reading_ns) return;
  if (readings == 0) FindTensorLayout();
  MakeRoomForModules();
  if (const Object model = OutermostModule()) ReadModel(model);
  if (!IsNamed(module)) ReadModel(module);
  const uint64_t earliest_ns = begin_ns - std::min(begin_ns, kLongestSavingForReadings);
  next_reading_ns = std::max(next_reading_ns, earliest_ns) + kTimeForEachReading * (NowNs() - begin_ns);
}

void AskToReadModelAgain() { must_read_again = wants_module_names = true; }

uint16_t NoteBlockOfModule(const BlockPlace& place) {
  if (place.module != 0) {
    if (NamedModule& entry = PlaceOfModule(place.module); entry.type == place.module_type) [[likely]] {
      entry.next_batch = batch_number + 1;
      return entry.name;
    }
  }
  if (place.module != 0 && IsSteppingThread()) wants_module_names.store(true, std::memory_order_relaxed);
  return 0;
}

const ModuleName& NameOfModule(uint16_t number) { return named.names[number - 1]; }

uint32_t PerMilleOfModelThatHasRun(const BlockPlace& place) {
  const NamedModule& running = PlaceOfModule(place.module);
  if (running.type != place.module_type) return 0;
  uint32_t all = 0;
  uint32_t have_run = 0;
  for (const NamedModule& each : named.modules) {
    if (each.reading != running.reading || !each.has_weights) continue;
    ++all;
    have_run += each.next_batch == batch_number + 1 || &each == &running ? 1 : 0;
  }
  return all > 0 ? std::max<uint32_t>(1000 * have_run / all, 1) : 0;
}

}  // namespace stallwatch::shim
