#include "core/launch.h"

#include <cstdlib>
#include <cstring>
#include <string_view>
#include <thread>

#include "core/api_call.h"
#include "core/context.h"
#include "core/scheduler.h"
#include "core/streams.h"
#include "core/truth_log.h"

namespace fake_gpu {
namespace {

constexpr Nanos kMinKernelTime = 2 * kMicrosecond;
// This rate makes an elementwise kernel about as fast as an A100's memory.
constexpr double kThreadsPerNanosecond = 25;

double Volume(const dim3& size) { return 1.0 * size.x * size.y * size.z; }

cudaError_t Check(const Launch& launch, const Kernel::Details& kernel) {
  if (Volume(launch.grid) == 0 || Volume(launch.block) == 0 || Volume(launch.block) > 1024) {
    return cudaErrorInvalidConfiguration;
  }
  if (!kernel.has_image[CurrentDevice()]) return NoImageError();
  for (const Rule* rule : kernel.rules) {
    // With lazy loading, the driver compiles a module's PTX in its first launch. See "Lazy Loading" in the
    // CUDA C++ Programming Guide.
    if (rule->action == Rule::Action::kCompile && ++rule->launches == rule->first)
      SpinFor(static_cast<Nanos>(rule->value * kMicrosecond));
    if (rule->action != Rule::Action::kLaunchError) continue;
    const int64_t launches = ++rule->launches;
    if (launches >= rule->first) return static_cast<cudaError_t>(static_cast<int>(rule->value));
  }
  return cudaSuccess;
}

// PyTorch's fill is the one kernel that writes memory here, because PyTorch branches on small tensors that it
// has just filled, such as a scaler's `found_inf` and a barrier's token. The kernel's arguments are the
// count, the value and the address.
std::function<void()> FillEffect(void** arguments, size_t width) {
  const size_t bytes = *static_cast<int*>(arguments[0]) * width;
  if (bytes > kDataLimit) return nullptr;
  uint64_t value = 0;
  std::memcpy(&value, arguments[1], width);
  return [=, data = *static_cast<char**>(arguments[2])] {
    if (value == 0) {
      std::memset(data, 0, bytes);
      return;
    }
    for (size_t offset = 0; offset < bytes; offset += width) std::memcpy(data + offset, &value, width);
  };
}

bool LaunchesBlock() {
  static const char* const setting = std::getenv("CUDA_LAUNCH_BLOCKING");
  return setting && std::string_view(setting) == "1";
}

cudaError_t Run(const Launch& launch, const Kernel::Details& kernel) {
  SpinFor(GetSettings().launch_cost);
  if (const cudaError_t error = Check(launch, kernel); error != cudaSuccess) {
    LogError(kernel.name.c_str(), CurrentDevice(), error);
    return error;
  }
  Operation operation;
  operation.kind = Operation::Kind::kKernel;
  operation.via = launch.via;
  operation.kernel = &kernel;
  operation.grid = launch.grid;
  operation.block = launch.block;
  operation.bytes = launch.bytes;
  operation.join = launch.join;
  operation.duration =
      kMinKernelTime + launch.work + Volume(launch.grid) * Volume(launch.block) / kThreadsPerNanosecond;
  if (kernel.sleeps) operation.duration += *static_cast<int64_t*>(launch.arguments[0]) * 1000 / kMaxClockMhz;
  if (kernel.spins) operation.duration = *static_cast<int64_t*>(launch.arguments[0]);
  operation.hung = kernel.hangs;
  operation.fault = kernel.fault;
  if (kernel.fill_width) operation.effect = FillEffect(launch.arguments, kernel.fill_width);

  Stream& stream = ToStream(launch.stream);
  // A collective's launch never blocks, or one thread could not drive several ranks.
  if (LaunchesBlock() && !launch.join && !stream.capture) {
    const auto span = std::make_shared<Span>();
    operation.span = span;
    FAKE_GPU_TRY(Submit(stream, std::move(operation)));
    return Scheduler::Get().Wait(span->end);
  }
  return Submit(stream, std::move(operation));
}

}  // namespace

cudaError_t NoImageError() { return static_cast<cudaError_t>(GetSettings().no_image_error); }

cudaError_t LaunchKernel(const Launch& launch) {
  FAKE_GPU_TRY(UseContext());
  if (!launch.kernel) return cudaErrorInvalidDeviceFunction;
  const Kernel::Details& kernel = launch.kernel->Describe();
  auto* function = reinterpret_cast<CUfunction>(const_cast<Kernel*>(launch.kernel));
  const dim3 grid = launch.grid;
  const dim3 block = launch.block;
  const unsigned shared = launch.shared_bytes;
  if (launch.extended) {
    const CUlaunchConfig config{grid.x,  grid.y, grid.z,        block.x, block.y,
                                block.z, shared, launch.stream, nullptr, 0};
    const cuLaunchKernelEx_params parameters{&config, function, launch.arguments, nullptr};
    return ApiCall(FAKE_GPU_DRIVER_ID(cuLaunchKernelEx), &parameters, kernel.symbol.c_str())
        .Return(Run(launch, kernel));
  }
  const cuLaunchKernel_params parameters{function, grid.x, grid.y,        grid.z,           block.x, block.y,
                                         block.z,  shared, launch.stream, launch.arguments, nullptr};
  return ApiCall(FAKE_GPU_DRIVER_ID(cuLaunchKernel), &parameters, kernel.symbol.c_str())
      .Return(Run(launch, kernel));
}

cudaError_t LaunchLibraryKernel(const std::string& name, cudaStream_t stream, Nanos work) {
  return LaunchKernel(
      {.kernel = NamedKernel(name), .stream = stream, .via = Operation::Via::kLibrary, .work = work});
}

cudaError_t LaunchGraph(const Graph& graph, cudaStream_t stream) {
  const cuGraphLaunch_params parameters{reinterpret_cast<CUgraphExec>(const_cast<Graph*>(&graph)), stream};
  ApiCall call(FAKE_GPU_DRIVER_ID(cuGraphLaunch), &parameters);
  SpinFor(GetSettings().launch_cost);
  // An empty operation takes the replay's one place in the queue.
  cudaError_t result = Submit(ToStream(stream), Operation());
  for (const Operation& node : graph.nodes) {
    if (result == cudaSuccess) result = Submit(ToStream(stream), node);
  }
  return call.Return(result);
}

cudaError_t LaunchHostFunction(cudaStream_t stream, const std::function<void()>& function) {
  Operation operation;
  operation.join = [function]() -> Completion {
    return [function, run = std::make_shared<Span>()](Nanos start, bool) -> Nanos {
      if (run->start == kUnknown && start <= Now()) {
        run->start = start;
        // The function gets a thread of its own, since this code runs under the scheduler's lock.
        std::thread([function, run] {
          function();
          run->end = Now();
        }).detach();
      }
      return run->end;
    };
  };
  return Submit(ToStream(stream), std::move(operation));
}

Nanos ArithmeticTime(double operations, Arithmetic format) {
  const int capability = SettingsOf(CurrentDevice()).capability;
  double teraflops = 20;
  if (format == Arithmetic::kFloat64) teraflops = capability % 10 == 0 && capability < 120 ? 10 : 0.5;
  if (format == Arithmetic::kTensorFloat32 && capability >= 80) teraflops = 100;
  if (format == Arithmetic::kFloat16 && capability >= 70) teraflops = 200;
  if (format == Arithmetic::kBrainFloat16) teraflops = capability >= 80 ? 200 : 10;
  return operations / (teraflops * 1000);
}

}  // namespace fake_gpu
