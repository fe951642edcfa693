#include "collector/live/observe/nvml.h"

#include <absl/strings/str_cat.h>
#include <dlfcn.h>
#include <nvml.h>

#include <chrono>
#include <map>
#include <utility>

// Newer headers deprecate the two calls that every driver still has, for temperature and throttling.
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

// Calls an NVML function by name, with the signature in the header. A function that the driver lacks returns
// an error.
#define NVML_CALL(library, name, ...) (library).Call<decltype(name)>(#name __VA_OPT__(, ) __VA_ARGS__)

namespace stallwatch {

struct Nvml::Library {
  template <typename Function, typename... Arguments>
  nvmlReturn_t Call(const char* name, Arguments... arguments) const {
    auto* function = reinterpret_cast<Function*>(dlsym(handle, name));
    return function ? function(arguments...) : NVML_ERROR_FUNCTION_NOT_FOUND;
  }

  absl::Status Error(const std::string& what, nvmlReturn_t result) const {
    auto* describe = reinterpret_cast<decltype(&nvmlErrorString)>(dlsym(handle, "nvmlErrorString"));
    const char* text = describe ? describe(result) : nullptr;
    return absl::UnavailableError(
        absl::StrCat(what, ": ", text ? text : "unknown", " (error ", static_cast<int>(result), ")"));
  }

  std::optional<std::vector<GpuProcess>> ListProcesses(nvmlDevice_t device) const {
    std::vector<nvmlProcessInfo_t> infos(64);
    unsigned count = infos.size();
    const auto list = [&] {
      return NVML_CALL(*this, nvmlDeviceGetComputeRunningProcesses_v3, device, &count, infos.data());
    };
    nvmlReturn_t result = list();
    if (result == NVML_ERROR_INSUFFICIENT_SIZE) {
      count *= 2;  // more processes can start before the second call
      infos.resize(count);
      result = list();
    }
    if (result != NVML_SUCCESS || count > infos.size()) return std::nullopt;
    std::vector<GpuProcess> processes(count);
    for (size_t i = 0; i < count; ++i) {
      processes[i].pid = infos[i].pid;
      if (infos[i].usedGpuMemory != static_cast<uint64_t>(NVML_VALUE_NOT_AVAILABLE)) {
        processes[i].memory_bytes = infos[i].usedGpuMemory;
      }
    }
    if (!processes.empty()) AddUtilization(device, processes);
    return processes;
  }

  void AddUtilization(nvmlDevice_t device, std::vector<GpuProcess>& processes) const {
    const auto since = std::chrono::system_clock::now().time_since_epoch() - std::chrono::seconds(2);
    const unsigned long long since_us = std::chrono::duration_cast<std::chrono::microseconds>(since).count();
    std::vector<nvmlProcessUtilizationSample_t> samples(256);
    unsigned count = samples.size();
    const nvmlReturn_t result =
        NVML_CALL(*this, nvmlDeviceGetProcessUtilization, device, samples.data(), &count, since_us);
    // A process that was idle has no sample.
    if (result == NVML_ERROR_NOT_FOUND) count = 0;
    if ((result != NVML_SUCCESS && result != NVML_ERROR_NOT_FOUND) || count > samples.size()) return;
    samples.resize(count);
    for (GpuProcess& process : processes) {
      process.utilization = 0;
      for (const nvmlProcessUtilizationSample_t& sample : samples) {
        if (static_cast<int>(sample.pid) == process.pid) process.utilization = sample.smUtil / 1e2;
      }
    }
  }

  void* handle = nullptr;  // never closed: the driver's threads may outlive nvmlShutdown
  std::map<int, nvmlDevice_t> devices;
  nvmlEventSet_t events = nullptr;
};

absl::StatusOr<std::unique_ptr<Nvml>> Nvml::Open(const std::string& library_name) {
  auto library = std::make_unique<Library>();
  library->handle = dlopen(library_name.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!library->handle) return absl::NotFoundError(absl::StrCat("cannot load NVML: ", dlerror()));
  if (const nvmlReturn_t result = NVML_CALL(*library, nvmlInit_v2); result != NVML_SUCCESS) {
    return library->Error("NVML does not start", result);
  }
  std::unique_ptr<Nvml> nvml(new Nvml(std::move(library)));
  if (absl::Status status = nvml->FindDevices(); !status.ok()) return status;
  nvml->WatchXids();
  return nvml;
}

Nvml::Nvml(std::unique_ptr<Library> library) : library_(std::move(library)) {
  char version[NVML_SYSTEM_DRIVER_VERSION_BUFFER_SIZE] = "";
  NVML_CALL(*library_, nvmlSystemGetDriverVersion, version, sizeof(version));
  driver_.version = version;
  NVML_CALL(*library_, nvmlSystemGetCudaDriverVersion, &driver_.cuda_version);
}

Nvml::~Nvml() {
  if (library_->events) NVML_CALL(*library_, nvmlEventSetFree, library_->events);
  NVML_CALL(*library_, nvmlShutdown);
}

absl::Status Nvml::FindDevices() {
  unsigned count = 0;
  if (const nvmlReturn_t result = NVML_CALL(*library_, nvmlDeviceGetCount_v2, &count);
      result != NVML_SUCCESS) {
    return library_->Error("NVML cannot count the GPUs", result);
  }
  nvmlReturn_t result = NVML_SUCCESS;
  for (unsigned index = 0; index < count; ++index) {
    // The count includes GPUs that a cgroup denies us, and lost ones.
    nvmlDevice_t handle = nullptr;
    result = NVML_CALL(*library_, nvmlDeviceGetHandleByIndex_v2, index, &handle);
    if (result != NVML_SUCCESS) continue;
    char uuid[NVML_DEVICE_UUID_V2_BUFFER_SIZE] = "";
    char name[NVML_DEVICE_NAME_V2_BUFFER_SIZE] = "";
    int major = 0;
    int minor = 0;
    nvmlMemory_t memory{};
    NVML_CALL(*library_, nvmlDeviceGetUUID, handle, uuid, sizeof(uuid));
    NVML_CALL(*library_, nvmlDeviceGetName, handle, name, sizeof(name));
    NVML_CALL(*library_, nvmlDeviceGetCudaComputeCapability, handle, &major, &minor);
    NVML_CALL(*library_, nvmlDeviceGetMemoryInfo, handle, &memory);
    library_->devices[index] = handle;
    devices_.push_back({static_cast<int>(index), uuid, name, major * 10 + minor, memory.total});
  }
  if (count > 0 && devices_.empty()) return library_->Error("NVML can open no GPU", result);
  return absl::OkStatus();
}

void Nvml::WatchXids() {
  nvmlEventSet_t events = nullptr;
  if (NVML_CALL(*library_, nvmlEventSetCreate, &events) != NVML_SUCCESS) return;
  for (const auto& [index, device] : library_->devices) {
    const nvmlReturn_t result =
        NVML_CALL(*library_, nvmlDeviceRegisterEvents, device, nvmlEventTypeXidCriticalError, events);
    if (result == NVML_SUCCESS) library_->events = events;
  }
  if (!library_->events) NVML_CALL(*library_, nvmlEventSetFree, events);
}

absl::StatusOr<GpuState> Nvml::ReadState(int index) const {
  const Library& nvml = *library_;
  const auto found = nvml.devices.find(index);
  if (found == nvml.devices.end()) return absl::NotFoundError(absl::StrCat("there is no GPU ", index));
  nvmlDevice_t device = found->second;
  bool lost = false;
  const auto ok = [&](nvmlReturn_t result) {
    lost |= result == NVML_ERROR_GPU_IS_LOST;
    return result == NVML_SUCCESS;
  };

  GpuState state;
  unsigned value = 0;
  if (ok(NVML_CALL(nvml, nvmlDeviceGetClockInfo, device, NVML_CLOCK_SM, &value))) state.sm_clock_mhz = value;
  if (ok(NVML_CALL(nvml, nvmlDeviceGetMaxClockInfo, device, NVML_CLOCK_SM, &value))) {
    state.max_sm_clock_mhz = value;
  }
  if (ok(NVML_CALL(nvml, nvmlDeviceGetTemperature, device, NVML_TEMPERATURE_GPU, &value))) {
    state.temperature_c = value;
  }
  if (ok(NVML_CALL(nvml, nvmlDeviceGetPowerUsage, device, &value))) state.power_w = value / 1e3;
  if (ok(NVML_CALL(nvml, nvmlDeviceGetEnforcedPowerLimit, device, &value))) state.power_limit_w = value / 1e3;
  if (ok(NVML_CALL(nvml, nvmlDeviceGetPowerManagementDefaultLimit, device, &value))) {
    state.default_power_limit_w = value / 1e3;
  }
  unsigned long long reasons = 0;
  if (ok(NVML_CALL(nvml, nvmlDeviceGetCurrentClocksEventReasons, device, &reasons)) ||
      ok(NVML_CALL(nvml, nvmlDeviceGetCurrentClocksThrottleReasons, device, &reasons))) {
    state.throttle_reasons = reasons;
  }
  nvmlUtilization_t rates{};
  if (ok(NVML_CALL(nvml, nvmlDeviceGetUtilizationRates, device, &rates))) state.utilization = rates.gpu / 1e2;
  nvmlMemory_t memory{};
  if (ok(NVML_CALL(nvml, nvmlDeviceGetMemoryInfo, device, &memory))) state.free_bytes = memory.free;
  state.processes = nvml.ListProcesses(device);
  if (lost) return nvml.Error(absl::StrCat("GPU ", index, " does not answer"), NVML_ERROR_GPU_IS_LOST);
  return state;
}

std::vector<XidEvent> Nvml::PollXids() {
  // A failing GPU can report without end.
  constexpr size_t kMaxAtOnce = 64;
  std::vector<XidEvent> xids;
  nvmlEventData_t event{};
  while (library_->events && xids.size() < kMaxAtOnce &&
         NVML_CALL(*library_, nvmlEventSetWait_v2, library_->events, &event, 0) == NVML_SUCCESS) {
    XidEvent& xid = xids.emplace_back(XidEvent{.xid = event.eventData});
    for (const auto& [index, device] : library_->devices) {
      if (device == event.device) xid.index = index;
    }
  }
  return xids;
}

}  // namespace stallwatch
