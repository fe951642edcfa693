// What all processes under one `run` know of the GPUs: who uses them, how they are clocked, and their faults.
//
// The collector asks NVML from another process than the job's, so this state lives in a shared file, which
// starts as zeros. A process may be killed at any moment, so there is no lock, and a slot counts only while
// its pid is alive. Devices go by NVML's index here.
#pragma once

#include <array>
#include <atomic>
#include <string>

#include "core/settings.h"

namespace fake_gpu {

inline constexpr int kMaxClockMhz = 1410;
inline constexpr size_t kContextBytes = 16 * kMebibyte;

struct Machine {
  struct Process {
    std::atomic<int> pid;
    std::array<std::atomic<size_t>, kMaxDevices> memory;  // not zero once it has a context there
    std::array<std::atomic<unsigned>, kMaxDevices> utilization;

    bool Alive() const;
  };

  struct Device {
    std::atomic<double> slowdown;  // 0 until a process slows the device
    std::atomic<uint64_t> throttle_reasons;
    std::atomic<uint64_t> last_xid;
    std::atomic<uint64_t> xid_count;  // raised after `last_xid` is written
  };

  // Claims a slot for this process, which holds it until it dies.
  Process& Join();
  size_t FreeMemory(int index) const;

  std::array<Process, 64> processes;
  std::array<Device, kMaxDevices> devices;
};

Machine& GetMachine();

// Maps a file, and creates it if need be. Pages that nobody writes cost nothing. Returns null on failure.
void* MapSharedFile(const std::string& path, size_t size);

std::array<unsigned char, 16> Uuid(int index);
inline int PciBus(int index) { return 0x10 * (index + 1); }

}  // namespace fake_gpu
