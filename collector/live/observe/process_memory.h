// Reads another process's memory. A bad address is an error here, and never a fault there.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "collector/base/file.h"

namespace stallwatch {

class ProcessMemory {
 public:
  // `file` is the process's /proc/self/mem. Without it, reading needs the right to trace.
  ProcessMemory(int pid, Descriptor file) : pid_(pid), file_(std::move(file)) {}

  // For another thread.
  ProcessMemory Clone() const;

  // Neighbouring reads share one system call, until Forget.
  bool Read(uint64_t address, void* out, size_t size);
  void Forget();

  // The process has exited, or replaced itself with another program. Unknown without the file.
  std::optional<bool> IsGone() const;

 private:
  static constexpr size_t kBlockSize =
      1024;  // divides the page size, so a block is readable whole or not at all

  struct Block {
    uint64_t address = 0;
    char bytes[kBlockSize];
  };

  bool Fetch(uint64_t address, Block& block) const;

  int pid_;
  Descriptor file_;
  std::array<Block, 16> blocks_;
};

}  // namespace stallwatch
