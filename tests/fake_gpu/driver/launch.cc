// libcuda: code compiled at run time, by Triton or NVRTC. A module has whatever function is asked of it.
#include "core/launch.h"

#include <algorithm>

#include "driver/call.h"

namespace fake_gpu {
namespace {

CUresult LoadModule(CUmodule* module) {
  static char any_module;
  *module = reinterpret_cast<CUmodule>(&any_module);
  return ToDriver(UseContext());
}

CUresult LaunchFunction(CUfunction function, const CUlaunchConfig& config, void** arguments, bool extended) {
  return ToDriver(LaunchKernel({.kernel = FindKernel(function),
                                .stream = config.hStream,
                                .via = Operation::Via::kDriver,
                                .grid = {config.gridDimX, config.gridDimY, config.gridDimZ},
                                .block = {config.blockDimX, config.blockDimY, config.blockDimZ},
                                .shared_bytes = config.sharedMemBytes,
                                .arguments = arguments,
                                .extended = extended}));
}

}  // namespace

extern "C" {

CUresult cuModuleLoad(CUmodule* module, const char*) { return LoadModule(module); }
CUresult cuModuleLoadData(CUmodule* module, const void*) { return LoadModule(module); }
CUresult cuModuleLoadDataEx(CUmodule* module, const void*, unsigned, CUjit_option*, void**) {
  return LoadModule(module);
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule, const char* name) {
  return Answer(function, reinterpret_cast<CUfunction>(const_cast<Kernel*>(NamedKernel(name))));
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction) {
  if (attribute == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK) return Answer(value, 1024);
  return Answer(value, attribute == CU_FUNC_ATTRIBUTE_NUM_REGS ? 32 : 0);
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, CUfunction, int threads, size_t) {
  return Answer(blocks, 2048 / std::max(threads, 64));
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared,
                        CUstream stream, void** arguments, void**) {
  return LaunchFunction(function,
                        {grid_x, grid_y, grid_z, block_x, block_y, block_z, shared, stream, nullptr, 0},
                        arguments, false);
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** arguments, void**) {
  return LaunchFunction(function, *config, arguments, true);
}

}  // extern "C"
}  // namespace fake_gpu
