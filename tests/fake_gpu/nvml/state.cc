// libnvidia-ml: the changing state of a device, which comes from the processes that use it.
#include <algorithm>
#include <map>
#include <vector>

#include "nvml/call.h"

struct nvmlEventSet_st {
  std::map<int, uint64_t> xids_seen;  // by device
};

namespace fake_gpu {
namespace {

// The tenant's pid is one above the kernel's limit, so that it is not in /proc, like that of a process in
// another container.
constexpr unsigned kTenantPid = (1 << 22) + 1;

struct User {
  unsigned pid;
  size_t memory;
  unsigned utilization;
};

std::vector<User> UsersOf(int index) {
  std::vector<User> users;
  for (const Machine::Process& process : GetMachine().processes) {
    if (process.Alive() && process.memory[index] > 0) {
      users.push_back(
          {static_cast<unsigned>(process.pid), process.memory[index], process.utilization[index]});
    }
  }
  const DeviceSettings& settings = GetSettings().devices[index];
  if (settings.tenant_memory > 0)
    users.push_back({kTenantPid, settings.tenant_memory, settings.tenant_utilization});
  return users;
}

unsigned Utilization(int index) {
  unsigned sum = 0;
  for (const User& user : UsersOf(index)) sum += user.utilization;
  return std::min(sum, 100U);
}

bool ThrottledBy(int index, uint64_t reason) { return GetMachine().devices[index].throttle_reasons & reason; }

template <typename Info>
nvmlReturn_t ListProcesses(nvmlDevice_t device, unsigned* count, Info* infos) {
  return OnDevice(device, [&](int index) {
    const std::vector<User> users = UsersOf(index);
    const unsigned capacity = *count;
    *count = users.size();
    if (capacity < users.size()) return NVML_ERROR_INSUFFICIENT_SIZE;
    for (const User& user : users) {
      *infos = {};
      infos->pid = user.pid;
      infos->usedGpuMemory = user.memory;
      ++infos;
    }
    return NVML_SUCCESS;
  });
}

template <typename Memory>
nvmlReturn_t GetMemory(nvmlDevice_t device, Memory* memory) {
  return OnDevice(device, [&](int index) {
    memory->total = GetSettings().devices[index].memory;
    memory->free = GetMachine().FreeMemory(index);
    memory->used = memory->total - memory->free;
  });
}

}  // namespace

extern "C" {

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t* memory) {
  return GetMemory(device, memory);
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t* memory) {
  if (memory->version != nvmlMemory_v2) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
  memory->reserved = 0;
  return GetMemory(device, memory);
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses(nvmlDevice_t device, unsigned* count,
                                                  nvmlProcessInfo_v1_t* infos) {
  return ListProcesses(device, count, infos);
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t device, unsigned* count,
                                                     nvmlProcessInfo_t* infos) {
  return ListProcesses(device, count, infos);
}

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t* rates) {
  // nvml.h says that utilisation cannot be queried under MIG.
  if (GetSettings().nvml == NvmlState::kMig) return NVML_ERROR_NOT_SUPPORTED;
  return OnDevice(device, [&](int index) { *rates = {Utilization(index), 0}; });
}

nvmlReturn_t nvmlDeviceGetProcessUtilization(nvmlDevice_t device, nvmlProcessUtilizationSample_t* samples,
                                             unsigned* count, unsigned long long) {
  return OnDevice(device, [&](int index) {
    std::vector<User> users = UsersOf(index);
    std::erase_if(users, [](const User& user) { return user.utilization == 0; });
    if (users.empty()) return NVML_ERROR_NOT_FOUND;
    const unsigned capacity = *count;
    *count = users.size();
    if (capacity < users.size() || !samples) return NVML_ERROR_INSUFFICIENT_SIZE;
    const unsigned long long now_us = Now(CLOCK_REALTIME) / kMicrosecond;
    for (const User& user : users) *samples++ = {user.pid, now_us, user.utilization, 0, 0, 0};
    return NVML_SUCCESS;
  });
}

nvmlReturn_t nvmlDeviceGetEnforcedPowerLimit(nvmlDevice_t device, unsigned* milliwatts) {
  return OnDevice(device,
                  [&](int index) { *milliwatts = GetSettings().devices[index].power_limit_w * 1000; });
}

nvmlReturn_t nvmlDeviceGetClockInfo(nvmlDevice_t device, nvmlClockType_t clock, unsigned* mhz) {
  return OnDevice(device, [&](int index) {
    *mhz = kMaxClockMhz /
           (clock == NVML_CLOCK_MEM ? 1 : std::max(1.0, GetMachine().devices[index].slowdown.load()));
  });
}

nvmlReturn_t nvmlDeviceGetCurrentClocksEventReasons(nvmlDevice_t device, unsigned long long* reasons) {
  return OnDevice(device, [&](int index) {
    *reasons = GetMachine().devices[index].throttle_reasons;
    if (*reasons == 0 && Utilization(index) == 0) *reasons = nvmlClocksEventReasonGpuIdle;
  });
}

nvmlReturn_t nvmlDeviceGetCurrentClocksThrottleReasons(nvmlDevice_t device, unsigned long long* reasons) {
  return nvmlDeviceGetCurrentClocksEventReasons(device, reasons);
}

nvmlReturn_t nvmlDeviceGetTemperature(nvmlDevice_t device, nvmlTemperatureSensors_t, unsigned* celsius) {
  return OnDevice(device, [&](int index) {
    *celsius = ThrottledBy(index, nvmlClocksEventReasonSwThermalSlowdown) ? 90 : 55;
  });
}

nvmlReturn_t nvmlDeviceGetPowerUsage(nvmlDevice_t device, unsigned* milliwatts) {
  return OnDevice(device, [&](int index) {
    *milliwatts = GetSettings().devices[index].power_limit_w * 1000 /
                  (ThrottledBy(index, nvmlClocksEventReasonSwPowerCap) ? 1 : 2);
  });
}

nvmlReturn_t nvmlEventSetCreate(nvmlEventSet_t* set) {
  *set = new nvmlEventSet_st;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlEventSetFree(nvmlEventSet_t set) {
  delete set;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetSupportedEventTypes(nvmlDevice_t device, unsigned long long* types) {
  return OnDevice(device, [&](int) { *types = nvmlEventTypeXidCriticalError; });
}

// Faults from before this call are never reported.
nvmlReturn_t nvmlDeviceRegisterEvents(nvmlDevice_t device, unsigned long long types, nvmlEventSet_t set) {
  return OnDevice(device, [&](int index) {
    if (types != nvmlEventTypeXidCriticalError) return NVML_ERROR_NOT_SUPPORTED;
    set->xids_seen[index] = GetMachine().devices[index].xid_count;
    return NVML_SUCCESS;
  });
}

nvmlReturn_t nvmlEventSetWait_v2(nvmlEventSet_t set, nvmlEventData_t* event, unsigned timeout_ms) {
  for (const Nanos deadline = Now() + timeout_ms * kMillisecond;; SleepFor(5 * kMillisecond)) {
    for (auto& [index, seen] : set->xids_seen) {
      const Machine::Device& device = GetMachine().devices[index];
      if (seen == device.xid_count) continue;
      ++seen;
      constexpr unsigned kNoInstance = 0xFFFFFFFF;
      *event = {HandleOf(index), nvmlEventTypeXidCriticalError, device.last_xid, kNoInstance, kNoInstance};
      return NVML_SUCCESS;
    }
    if (Now() >= deadline) return NVML_ERROR_TIMEOUT;
  }
}

}  // extern "C"
}  // namespace fake_gpu
