#include "collector/import/module_track.h"

namespace stallwatch {
namespace {

constexpr int kMaxImportedModules = 2048;
// The profiler names a module's call as in "nn.Module: Linear_3".
constexpr std::string_view kModulePrefix = "nn.Module: ";

}  // namespace

ModuleTrack::ModuleTrack(const ProfilerEvents& events, const Track<uint32_t>& stacks) {
  // An instance keeps the place of its first call, also where a checkpoint calls it again in backward.
  absl::flat_hash_map<TextId, uint32_t> instances;
  for (const HostEvent& call : events.python_calls) {
    std::string_view name = events.texts[call.name];
    if (!name.starts_with(kModulePrefix)) continue;
    name.remove_prefix(kModulePrefix.size());
    Thread& thread = threads_[call.thread];
    thread.CloseUntil(call.start_ns);
    const auto [instance, is_new] = instances.try_emplace(call.name);
    if (is_new)
      instance->second =
          AddInstance(name.substr(0, name.rfind('_')), thread.open.back().number, stacks.At(call.start_ns));
    thread.open.push_back({std::min(call.end_ns, thread.open.back().end_ns), instance->second});
    thread.running.Set(call.start_ns, instance->second);
  }
  for (auto& [id, thread] : threads_) thread.CloseUntil(events.end_ns);
}

void ModuleTrack::Thread::CloseUntil(uint64_t time_ns) {
  for (; open.size() > 1 && open.back().end_ns <= time_ns; open.pop_back())
    running.Set(open.back().end_ns, open.end()[-2].number);
}

uint32_t ModuleTrack::AddInstance(std::string_view type, uint32_t parent, uint32_t stack) {
  if (!numbers_.contains({parent, type})) {
    if (modules_.size() == kMaxImportedModules) return parent;
    pb::Work::Module& module = *modules_.Add();
    module.set_parent(parent);
    module.set_type(std::string(type));
    module.set_stack(stack);
    numbers_[{parent, type}] = modules_.size();
  }
  const uint32_t number = numbers_[{parent, type}];
  pb::Work::Module& module = modules_[static_cast<int>(number - 1)];
  module.set_instances(module.instances() + 1);
  return number;
}

uint32_t ModuleTrack::At(TextId thread, uint64_t time_ns) const {
  const auto found = threads_.find(thread);
  return found != threads_.end() ? found->second.running.At(time_ns) : 0;
}

}  // namespace stallwatch
