// libcuda: entry points, devices and contexts.
#include <dlfcn.h>

#include <cstdio>
#include <cstring>
#include <string>
#include <vector>

#include "core/descriptions.h"
#include "core/streams.h"
#include "driver/call.h"

namespace fake_gpu {
namespace {

thread_local std::vector<CUcontext> context_stack;

template <typename Body>
CUresult OnDevice(CUdevice device, Body body) {
  const cudaError_t ready = CheckDevice(device);
  return ready == cudaSuccess ? body() : ToDriver(ready);
}

}  // namespace

extern "C" {

CUresult cuInit(unsigned) { return ToDriver(Initialize()); }
CUresult cuDriverGetVersion(int* version) { return Answer(version, CUDA_VERSION); }
CUresult cuGetErrorName(CUresult error, const char** name) {
  return Answer(name, ErrorName(static_cast<cudaError_t>(error)));
}
CUresult cuGetErrorString(CUresult error, const char** text) {
  return Answer(text, ErrorText(static_cast<cudaError_t>(error)));
}

// Looks in this library alone, so that no wrapper sees the calls made through the answer.
CUresult cuGetProcAddress(const char* symbol, void** function, int, cuuint64_t,
                          CUdriverProcAddressQueryResult* status) {
  static void* const self = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  *function = dlsym(self, symbol);
  if (!*function) *function = dlsym(self, (std::string(symbol) + "_v2").c_str());
  if (status) *status = *function ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* count) {
  return OnDevice(0, [&] { return Answer(count, DeviceCount()); });
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return OnDevice(ordinal, [&] { return Answer(device, ordinal); });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  return OnDevice(
      device, [&] { return Answer(value, DeviceAttribute(device, static_cast<cudaDeviceAttr>(attribute))); });
}

CUresult cuDeviceGetName(char* name, int size, CUdevice device) {
  return OnDevice(device, [&] {
    std::snprintf(name, size, "%s", GetSettings().name.c_str());
    return CUDA_SUCCESS;
  });
}

CUresult cuDeviceGetUuid_v2(CUuuid* uuid, CUdevice device) {
  return OnDevice(device, [&] {
    std::memcpy(uuid, Uuid(MachineIndex(device)).data(), sizeof(*uuid));
    return CUDA_SUCCESS;
  });
}

CUresult cuDeviceTotalMem(size_t* bytes, CUdevice device) {
  return OnDevice(device, [&] { return Answer(bytes, SettingsOf(device).memory); });
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* active) {
  *flags = 0;
  return OnDevice(device, [&] { return Answer(active, HasContext(device)); });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return OnDevice(device, [&] { return Answer(context, RetainContext(device)); });
}

CUresult cuCtxGetCurrent(CUcontext* context) { return Answer(context, CurrentContext()); }

CUresult cuCtxGetDevice(CUdevice* device) {
  return CurrentContext() ? Answer(device, CurrentDevice()) : CUDA_ERROR_INVALID_CONTEXT;
}

CUresult cuCtxSetCurrent(CUcontext context) {
  SetContext(context);
  return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
  context_stack.push_back(CurrentContext());
  return cuCtxSetCurrent(context);
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  if (context_stack.empty()) return CUDA_ERROR_INVALID_CONTEXT;
  if (context) *context = CurrentContext();
  SetContext(context_stack.back());
  context_stack.pop_back();
  return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize() { return CALL(cuCtxSynchronize, SynchronizeDevice()); }
CUresult cuStreamSynchronize(CUstream stream) {
  return CALL(cuStreamSynchronize, SynchronizeStream(ToStream(stream)));
}

}  // extern "C"
}  // namespace fake_gpu
