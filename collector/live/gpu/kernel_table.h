// Numbers kernels for a trace, and defines each there once, demangled.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <deque>
#include <string>
#include <utility>

#include "collector/base/record_sink.h"

namespace stallwatch {

class KernelTable {
 public:
  explicit KernelTable(RecordSink sink) : sink_(std::move(sink)) {}

  // Returns the kernel's id, or 0 if it has no name or the table is full. CUPTI gives no library, so a symbol
  // without one means the first kernel that had that symbol.
  uint32_t Intern(const std::string& symbol, const std::string& library, uint64_t time_ns);
  const pb::KernelName& Find(uint32_t id) const;

 private:
  RecordSink sink_;
  absl::flat_hash_map<std::pair<std::string, std::string>, uint32_t> ids_;
  std::deque<pb::KernelName> kernels_;
};

}  // namespace stallwatch
