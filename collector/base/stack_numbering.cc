#include "collector/base/stack_numbering.h"

#include <utility>

namespace stallwatch {

std::optional<uint32_t> StackNumbering::FindFrame(const pb::Frame& frame) const {
  const auto known = frames_.find({frame.file(), frame.function(), frame.line()});
  return known != frames_.end() ? std::optional(known->second) : std::nullopt;
}

uint64_t StackNumbering::FindStack(const std::vector<uint32_t>& frame_indexes) const {
  const auto known = stacks_.find(frame_indexes);
  return known != stacks_.end() ? known->second : 0;
}

StackNumbering::NumberedFrame StackNumbering::AddFrame(const pb::Frame& frame) {
  const auto [known, is_new] =
      frames_.try_emplace({frame.file(), frame.function(), frame.line()}, frames_.size());
  if (!is_new) return {.index = known->second};
  pb::Frame& definition = *next_definition_.add_frames() = frame;
  return {.index = known->second, .definition = &definition};
}

StackNumbering::NumberedStack StackNumbering::AddStack(const std::vector<uint32_t>& frame_indexes,
                                                       pb::Stack& definition) {
  const auto [known, is_new] = stacks_.try_emplace(frame_indexes, stacks_.size() + 1);
  if (is_new) {
    definition = std::exchange(next_definition_, {});
    definition.set_id(known->second);
    definition.mutable_frame_indexes()->Add(frame_indexes.begin(), frame_indexes.end());
  }
  return {.id = known->second, .is_new = is_new};
}

}  // namespace stallwatch
