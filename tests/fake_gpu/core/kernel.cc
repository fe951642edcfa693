#include "core/kernel.h"

#include <cxxabi.h>
#include <fnmatch.h>

#include <cstdlib>
#include <cstring>
#include <unordered_map>
#include <utility>

namespace fake_gpu {
namespace {

struct Registry {
  std::mutex mutex;
  std::unordered_map<const void*, const Kernel*> by_address;
  std::unordered_map<std::string, const Kernel*> by_symbol;
};

Registry& GetRegistry() {
  static auto* const registry = new Registry;
  return *registry;
}

template <typename T>
T ReadAt(const void* base, size_t offset) {
  T value;
  std::memcpy(&value, static_cast<const char*>(base) + offset, sizeof(T));
  return value;
}

// Returns whether a fat binary has code for a GPU. Machine code runs on later GPUs of its own major version,
// PTX on any later GPU, and code with the suffix "a" on one only. A container of unknown form is taken to
// have code.
bool HasImage(const void* wrapper, int capability) {
  constexpr uint32_t kWrapperMagic = 0x466243B1;
  constexpr uint32_t kContainerMagic = 0xBA55ED50;
  constexpr uint16_t kPtx = 1;
  constexpr uint64_t kExactArchitecture = 0x100000;
  constexpr uint64_t kOneFamily = 0x200000;

  if (!wrapper || ReadAt<uint32_t>(wrapper, 0) != kWrapperMagic) return true;
  const char* container = ReadAt<const char*>(wrapper, 8);
  if (ReadAt<uint32_t>(container, 0) != kContainerMagic) return true;
  const char* entry = container + ReadAt<uint16_t>(container, 6);
  const char* end = entry + ReadAt<uint64_t>(container, 8);
  for (; entry < end; entry += ReadAt<uint32_t>(entry, 4) + ReadAt<uint64_t>(entry, 8)) {
    const int architecture = ReadAt<int32_t>(entry, 28);
    const auto flags = ReadAt<uint64_t>(entry, 40);
    if (architecture == capability) return true;
    if (architecture > capability || (flags & kExactArchitecture)) continue;
    const bool portable = ReadAt<uint16_t>(entry, 0) == kPtx && !(flags & kOneFamily);
    if (portable || architecture / 10 == capability / 10) return true;
  }
  return false;
}

std::string Demangle(const char* symbol) {
  if (std::strncmp(symbol, "_Z", 2) != 0) return symbol;
  char* text = abi::__cxa_demangle(symbol, nullptr, nullptr, nullptr);
  std::string name = text ? text : symbol;
  std::free(text);
  return name;
}

size_t FillWidth(const std::string& name) {
  if (!name.starts_with("void at::native::vectorized_elementwise_kernel<")) return 0;
  constexpr std::pair<const char*, size_t> kWidths[] = {
      {"bool", 1}, {"unsigned char", 1}, {"c10::Half", 2}, {"c10::BFloat16", 2},
      {"int", 4},  {"float", 4},         {"long", 8},      {"double", 8}};
  for (const auto& [type, width] : kWidths) {
    if (name.find(std::string("(int, at::native::FillFunctor<") + type + ">,") != std::string::npos)
      return width;
  }
  return 0;
}

}  // namespace

const Kernel::Details& Kernel::Describe() const {
  std::call_once(described_, [this] {
    const Settings& settings = GetSettings();
    details_ = new Details;
    details_->symbol = symbol_;
    details_->name = Demangle(symbol_);
    const std::string& name = details_->name;
    for (const Rule& rule : settings.rules) {
      if (fnmatch(rule.glob.c_str(), name.c_str(), 0) == 0) details_->rules.push_back(&rule);
    }
    for (size_t device = 0; device < settings.visible.size(); ++device) {
      details_->has_image[device] =
          HasImage(fat_binary_, settings.devices[settings.visible[device]].capability);
    }
    details_->fill_width = FillWidth(name);
    details_->counts = name.find("cub::") != std::string::npos;
    details_->sleeps = name.starts_with("at::cuda::") && name.ends_with("::spin_kernel(long)");
    details_->spins = name.starts_with("stallwatch::SpinKernel(");
    details_->hangs = name == "stallwatch::EndlessKernel()";
    if (name.starts_with("stallwatch::IllegalAddressKernel(")) details_->fault = cudaErrorIllegalAddress;
    if (name == "stallwatch::TrapKernel()") details_->fault = cudaErrorLaunchFailure;
  });
  return *details_;
}

void RegisterKernel(const void* stub, const char* symbol, const void* fat_binary) {
  Registry& registry = GetRegistry();
  const auto* kernel = new Kernel(symbol, fat_binary);
  const std::lock_guard lock(registry.mutex);
  registry.by_address[stub] = kernel;
  registry.by_address[kernel] = kernel;
}

const Kernel* FindKernel(const void* stub_or_handle) {
  Registry& registry = GetRegistry();
  const std::lock_guard lock(registry.mutex);
  const auto found = registry.by_address.find(stub_or_handle);
  return found == registry.by_address.end() ? nullptr : found->second;
}

const Kernel* NamedKernel(const std::string& symbol) {
  Registry& registry = GetRegistry();
  const std::lock_guard lock(registry.mutex);
  auto& [kept_symbol, kernel] = *registry.by_symbol.try_emplace(symbol).first;
  if (!kernel) {
    kernel = new Kernel(kept_symbol.c_str(), nullptr);
    registry.by_address[kernel] = kernel;
  }
  return kernel;
}

}  // namespace fake_gpu
