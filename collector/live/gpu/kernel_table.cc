#include "collector/live/gpu/kernel_table.h"

#include "collector/base/text.h"

namespace stallwatch {
namespace {

// A job that compiles kernels for ever new shapes must not fill the collector's memory.
constexpr size_t kMaxKernels = 1 << 14;
// What tells kernels apart comes early; the rest is argument types.
constexpr size_t kLongestName = 600;

}  // namespace

uint32_t KernelTable::Intern(const std::string& symbol, const std::string& library, uint64_t time_ns) {
  if (const auto known = ids_.find(std::pair(symbol, library)); known != ids_.end()) return known->second;
  if (symbol.empty() || kernels_.size() >= kMaxKernels) return 0;
  pb::KernelName& kernel = kernels_.emplace_back();
  kernel.set_id(kernels_.size());
  kernel.set_name(Shorten(Demangle(symbol), kLongestName));
  kernel.set_library(library);
  ids_.try_emplace({symbol, library}, kernel.id());
  ids_.try_emplace({symbol, ""}, kernel.id());
  pb::Record record = NewRecord(0, time_ns);
  *record.mutable_kernel_name() = kernel;
  sink_(record);
  return kernel.id();
}

const pb::KernelName& KernelTable::Find(uint32_t id) const {
  return id >= 1 && id <= kernels_.size() ? kernels_[id - 1] : pb::KernelName::default_instance();
}

}  // namespace stallwatch
