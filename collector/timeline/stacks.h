// Keeps a trace's Python stacks, and chooses the line of each that a user should look at. The innermost frame
// is usually inside PyTorch, where the user can change nothing.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "collector/knowledge/code_places.h"
#include "proto/records.pb.h"

namespace stallwatch {

enum class Blame {
  kUserFirst,  // the user's innermost line, else a library's
  kInnermost,  // the innermost line outside PyTorch and Python, whoever wrote it
  kUserOnly,   // the user's innermost line, even if all that it does is to start a framework's loop
};

class Stacks {
 public:
  // Ignores a definition that does not follow on from the earlier ones.
  void Add(const pb::Stack& definition);
  void SetTorchFolder(const std::string& folder);

  // Returns a stack's frames, innermost first. An unknown id gives the empty stack.
  std::span<const uint32_t> FrameIndexes(uint64_t id) const { return Find(id).frames; }
  const pb::Frame& FrameAt(uint32_t index) const { return frames_[index]; }
  // The empty stack gives a frame whose fields are all empty.
  const pb::Frame& InnermostFrame(uint64_t id) const;
  uint32_t Activities(uint64_t id) const { return Find(id).activities; }
  Owner OwnerOf(const pb::Frame& frame) const;
  Owner OwnerAt(uint32_t index) const { return frame_facts_[index].owner; }
  uint32_t ActivitiesAt(uint32_t index) const { return frame_facts_[index].activities; }
  // Returns a number that all frames of one function share.
  uint32_t FunctionAt(uint32_t index) const { return frame_facts_[index].function; }

  // Returns null for the empty stack. Equal lines give equal pointers, which are valid until the next Add.
  const pb::Frame* LineToBlame(uint64_t id, Blame blame = Blame::kUserFirst) const;

 private:
  struct Stack {
    std::vector<uint32_t> frames;
    uint32_t activities = 0;
  };

  struct FrameFacts {
    uint32_t activities;
    uint32_t function;
    Owner owner;
  };

  const Stack& Find(uint64_t id) const { return stacks_[id < stacks_.size() ? id : 0]; }

  std::string torch_folder_;
  std::vector<pb::Frame> frames_;
  std::vector<FrameFacts> frame_facts_;
  absl::flat_hash_map<std::pair<std::string, std::string>, uint32_t> functions_;  // by file and name
  std::vector<Stack> stacks_ = std::vector<Stack>(1);
};

}  // namespace stallwatch
