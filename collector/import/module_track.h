// Finds which module each thread ran at each time of a profiler trace that was taken with `with_stack=True`.
//
// The profiler gives a module's class but not its name, so all modules of one class in one parent count as
// one.
#pragma once

#include <absl/container/flat_hash_map.h>

#include "collector/import/track.h"
#include "proto/work.pb.h"

namespace stallwatch {

class ModuleTrack {
 public:
  ModuleTrack() = default;
  ModuleTrack(const ProfilerEvents& events, const Track<uint32_t>& stacks);

  const google::protobuf::RepeatedPtrField<pb::Work::Module>& modules() const { return modules_; }
  // Returns the innermost module as pb.Work numbers them, or 0.
  uint32_t At(TextId thread, uint64_t time_ns) const;

 private:
  struct Thread {
    struct OpenModule {
      uint64_t end_ns;
      uint32_t number;
    };

    void CloseUntil(uint64_t time_ns);

    Track<uint32_t> running;
    std::vector<OpenModule> open = {{UINT64_MAX, 0}};
  };

  // Returns the number for a further instance of the class, or the parent's if there is no room.
  uint32_t AddInstance(std::string_view type, uint32_t parent, uint32_t stack);

  google::protobuf::RepeatedPtrField<pb::Work::Module> modules_;
  absl::flat_hash_map<std::pair<uint32_t, std::string_view>, uint32_t> numbers_;
  absl::flat_hash_map<TextId, Thread> threads_;
};

}  // namespace stallwatch
