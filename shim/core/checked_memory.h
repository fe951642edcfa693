// Reads this process's memory at addresses that may be bad, without faulting. The shim installs no signal
// handler, so it cannot catch a fault, and asks the kernel about each page first. Reading is safe in a signal
// handler.
#pragma once

#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <cstring>
#include <iterator>

namespace stallwatch::shim {

// An instance remembers the pages that it has checked, and they may be unmapped later, so use each instance
// for one short walk only. Reading changes errno.
class CheckedMemory {
 public:
  bool Read(uint64_t address, void* out, size_t size) {
    if (address < kPageSize || address + size < address) return false;
    for (uint64_t page = address / kPageSize; page * kPageSize < address + size; ++page) {
      uint64_t& checked = checked_pages_[page % std::size(checked_pages_)];
      if (checked != page && !IsReadable(page * kPageSize)) return false;
      checked = page;
    }
    std::memcpy(out, reinterpret_cast<const void*>(address), size);
    return true;
  }

 private:
  static constexpr uint64_t kPageSize = 4096;

  // The kernel copies the set of signals in before it refuses the made-up action. Unlike process_vm_readv,
  // this call is allowed in every sandbox, and unlike a pipe it needs no descriptor.
  static bool IsReadable(uint64_t address) {
    constexpr int kNoSuchAction = -1;
    return syscall(SYS_rt_sigprocmask, kNoSuchAction, address, nullptr, sizeof(uint64_t)) != 0 &&
           errno == EINVAL;
  }

  uint64_t checked_pages_[64] = {};
};

}  // namespace stallwatch::shim
