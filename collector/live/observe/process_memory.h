// Reads another process's memory, without stopping it. A bad address is an error here, and never a fault
// there.
//
// Walking a Python stack takes many small reads that lie close together, so memory is fetched in blocks,
// which are cached. The process goes on changing that memory: call Forget before each new look, or the old
// bytes come back.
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

  // Returns a reader with its own descriptor and cache, for use on another thread.
  ProcessMemory Clone() const;

  // Returns false unless all `size` bytes could be read.
  bool Read(uint64_t address, void* out, size_t size);
  // Empties the cache.
  void Forget();

  // Returns whether the process has exited, or has replaced itself with another program. Without the file
  // that is unknown.
  std::optional<bool> IsGone() const;

 private:
  // This divides the page size, so a block is readable whole or not at all.
  static constexpr size_t kBlockSize = 1024;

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
