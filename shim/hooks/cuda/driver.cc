#include "shim/hooks/cuda/driver.h"

#include <dlfcn.h>

#include <iterator>
#include <type_traits>

#include "shim/core/real_symbol.h"

namespace stallwatch::shim {

constinit DriverApi driver;

namespace {

// Mirrors c10::cuda::CUDAStream. The id of another library's stream is that stream's address.
struct TorchStream {
  int16_t device;
  int64_t id;
};

constinit std::add_pointer_t<TorchStream(int8_t device)> current_torch_stream = nullptr;
constinit std::add_pointer_t<CUstream(const TorchStream*)> handle_of_torch_stream = nullptr;

constinit CUcontext primary_contexts[64] = {};

}  // namespace

bool LoadDriverApi() {
  void* const library = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  bool has_all = library != nullptr;
#define STALLWATCH_LOAD(member, symbol, declared)                                                 \
  if (has_all) driver.member = reinterpret_cast<decltype(driver.member)>(dlsym(library, symbol)); \
  has_all = driver.member != nullptr;
  STALLWATCH_DRIVER_FUNCTIONS(STALLWATCH_LOAD)
#undef STALLWATCH_LOAD
  dlerror();  // Clears any error, which the job's next dlerror would report.
  return has_all && FindRealFunction("_ZN3c104cuda20getCurrentCUDAStreamEa", current_torch_stream) &&
         FindRealFunction("_ZNK3c104cuda10CUDAStream6streamEv", handle_of_torch_stream);
}

std::optional<CUstream> CurrentTorchStream(uint32_t device) {
  const TorchStream stream = current_torch_stream(static_cast<int8_t>(device));
  CUstream handle = handle_of_torch_stream(&stream);
  if (stream.id != 0 && stream.id == reinterpret_cast<intptr_t>(handle)) return std::nullopt;
  return handle;
}

bool IsInUse(uint32_t device) {
  unsigned flags = 0;
  int is_active = 0;
  return device < std::size(primary_contexts) &&
         driver.context_state(static_cast<CUdevice>(device), &flags, &is_active) == CUDA_SUCCESS &&
         is_active != 0;
}

CUcontext ContextOf(uint32_t device) {
  CUcontext current = nullptr;
  CUdevice its_device = -1;
  if (driver.current_context(&current) == CUDA_SUCCESS && current != nullptr &&
      driver.current_device(&its_device) == CUDA_SUCCESS && its_device == static_cast<CUdevice>(device))
    return current;
  // PyTorch chooses a tensor's device for each operator, and may go back to another after it.
  CUcontext& primary = primary_contexts[device];
  if (primary == nullptr && driver.retain_context(&primary, static_cast<CUdevice>(device)) != CUDA_SUCCESS)
    primary = nullptr;
  return primary;
}

InContext::InContext(CUcontext context) {
  CUcontext current = nullptr;
  driver.current_context(&current);
  has_pushed_ = current != context && driver.push_context(context) == CUDA_SUCCESS;
  driver.exchange_capture_mode(&capture_mode_);
}

InContext::~InContext() {
  driver.exchange_capture_mode(&capture_mode_);
  CUcontext popped = nullptr;
  if (has_pushed_) driver.pop_context(&popped);
}

}  // namespace stallwatch::shim
