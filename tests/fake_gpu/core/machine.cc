#include "core/machine.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <functional>

namespace fake_gpu {

bool Machine::Process::Alive() const {
  const int id = pid;
  return id != 0 && kill(id, 0) == 0;
}

Machine::Process& Machine::Join() {
  for (Process& process : processes) {
    int previous = process.pid;
    if (process.Alive()) continue;
    const bool is_claimed = process.pid.compare_exchange_strong(previous, getpid());
    if (!is_claimed) continue;
    std::ranges::fill(process.memory, 0);
    std::ranges::fill(process.utilization, 0);
    return process;
  }
  Die("too many processes use these GPUs");
}

size_t Machine::FreeMemory(int index) const {
  const DeviceSettings& device = GetSettings().devices[index];
  size_t used = device.tenant_memory;
  for (const Process& process : processes) {
    if (process.Alive()) used += process.memory[index];
  }
  return device.memory - std::min(used, device.memory);
}

Machine& GetMachine() {
  static Machine* const machine = [] {
    const std::string& folder = GetSettings().state_folder;
    // Without `run`, as when a test loads one library by itself, the process has the GPUs to itself.
    if (folder.empty()) return new Machine();
    void* shared = MapSharedFile(folder + "/machine", sizeof(Machine));
    if (!shared) Die("cannot keep state in " + folder);
    return static_cast<Machine*>(shared);
  }();
  return *machine;
}

void* MapSharedFile(const std::string& path, size_t size) {
  const int file = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
  if (file < 0) return nullptr;
  void* memory = MAP_FAILED;
  if (ftruncate(file, size) == 0) memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  close(file);
  return memory == MAP_FAILED ? nullptr : memory;
}

// Each state folder is a host of its own, with GPUs that no other host has.
std::array<unsigned char, 16> Uuid(int index) {
  std::array<unsigned char, 16> uuid{};
  const size_t host = std::hash<std::string>()(GetSettings().state_folder);
  std::memcpy(uuid.data(), &host, sizeof(host));
  uuid.back() = index;
  return uuid;
}

}  // namespace fake_gpu
