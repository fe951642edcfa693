// Gives equal frames and equal stacks equal numbers, so that a trace defines each once.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "proto/records.pb.h"

namespace stallwatch {

class StackNumbering {
 public:
  struct NumberedFrame {
    uint32_t index = 0;
    // The definition is null unless the frame is new. The caller may add to it until the next new stack,
    // whose record carries the frame.
    pb::Frame* definition = nullptr;
  };
  struct NumberedStack {
    uint64_t id = 0;
    bool is_new = false;
  };

  std::optional<uint32_t> FindFrame(const pb::Frame& frame) const;
  // Returns the stack's id, or 0 if it has none yet.
  uint64_t FindStack(const std::vector<uint32_t>& frame_indexes) const;

  NumberedFrame AddFrame(const pb::Frame& frame);
  // Ids begin at 1. For a new stack, `definition` is replaced by the record that the trace must hold.
  NumberedStack AddStack(const std::vector<uint32_t>& frame_indexes, pb::Stack& definition);

 private:
  absl::flat_hash_map<std::tuple<std::string, std::string, uint32_t>, uint32_t> frames_;
  absl::flat_hash_map<std::vector<uint32_t>, uint64_t> stacks_;
  pb::Stack next_definition_;
};

}  // namespace stallwatch
