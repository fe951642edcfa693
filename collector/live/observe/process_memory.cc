#include "collector/live/observe/process_memory.h"

#include <fcntl.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

namespace stallwatch {

ProcessMemory ProcessMemory::Clone() const {
  return {pid_, Descriptor(fcntl(file_.get(), F_DUPFD_CLOEXEC, 0))};
}

bool ProcessMemory::Fetch(uint64_t address, Block& block) const {
  const iovec local{block.bytes, kBlockSize};
  const iovec remote{reinterpret_cast<void*>(address), kBlockSize};
  const ssize_t size = file_ ? pread(file_.get(), block.bytes, kBlockSize, static_cast<off_t>(address))
                             : process_vm_readv(pid_, &local, 1, &remote, 1, 0);
  block.address = size == kBlockSize ? address : 0;
  return size == kBlockSize;
}

bool ProcessMemory::Read(uint64_t address, void* out, size_t size) {
  for (auto* target = static_cast<char*>(out); size > 0;) {
    const size_t offset = address % kBlockSize;
    const uint64_t start = address - offset;
    Block& block = blocks_[start / kBlockSize % blocks_.size()];
    if (start == 0) return false;
    if (block.address != start) {
      const bool is_fetched = Fetch(start, block);
      if (!is_fetched) return false;
    }
    const size_t part = std::min(size, kBlockSize - offset);
    std::memcpy(target, block.bytes + offset, part);
    target += part;
    address += part;
    size -= part;
  }
  return true;
}

void ProcessMemory::Forget() {
  for (Block& block : blocks_) block.address = 0;
}

std::optional<bool> ProcessMemory::IsGone() const {
  if (!file_) return std::nullopt;
  // While the address space exists, reading address 0 is an error. Afterwards it is the end of the file.
  char byte = 0;
  return pread(file_.get(), &byte, 1, 0) == 0;
}

}  // namespace stallwatch
