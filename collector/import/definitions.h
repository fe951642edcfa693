// Numbers the stacks and kernels of imported traces, and defines each once for all ranks.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <deque>
#include <span>
#include <string>
#include <string_view>

#include "collector/base/record_sink.h"
#include "collector/base/stack_numbering.h"

namespace stallwatch {

class Definitions {
 public:
  explicit Definitions(RecordSink sink) : sink_(std::move(sink)) {}

  // Takes frames as the profiler writes them, `file(line): function`, innermost first, and skips any other
  // text.
  uint64_t Stack(std::span<const std::string_view> frames);
  uint32_t Kernel(std::string_view name);
  std::string_view KernelName(uint32_t id) const { return kernel_names_[id - 1]; }

 private:
  RecordSink sink_;
  StackNumbering numbering_;
  absl::flat_hash_map<std::string, uint32_t>
      frames_;  // The key is a frame's text, so that each is parsed once.
  std::deque<std::string> kernel_names_;
  absl::flat_hash_map<std::string_view, uint32_t> kernels_;
};

}  // namespace stallwatch
