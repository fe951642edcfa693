// Makes the Work record that the shim would have written for a step of a profiler trace that has shapes.
#pragma once

#include <absl/container/btree_map.h>
#include <absl/container/flat_hash_map.h>

#include <tuple>

#include "collector/import/host_marks.h"
#include "collector/import/module_track.h"

namespace stallwatch {

class ImportedWork {
 public:
  ImportedWork(const ProfilerEvents& events, const HostMarks& marks, const Track<uint32_t>& stacks);

  bool has_shapes() const { return has_shapes_; }
  pb::Work Of(const Interval& step);

 private:
  struct Place {
    uint32_t stack = 0;
    uint32_t module = 0;
  };
  struct OpenCall {
    uint64_t end_ns;
    uint32_t number;
  };

  // Returns the thread's innermost call that is open at that time, or 0.
  uint32_t CallAt(TextId thread, uint64_t time_ns);
  pb::Work::Call& CallOf(uint32_t number) { return *work_.mutable_calls(static_cast<int>(number - 1)); }
  std::optional<pb::Work::Call::Kind> KindOf(const HostEvent& event, uint32_t parent);
  pb::Work::Call::Scope ScopeOf(const HostEvent& event, uint32_t parent);
  Place PlaceOf(const HostEvent& event, uint32_t parent);
  uint32_t CountCall(const HostEvent& event, pb::Work::Call::Kind kind, uint32_t parent);
  void AddEvent(const HostEvent& event);
  void AddBatch(const pb::Work::Call& call);
  void AddLaunch(const ApiCall& launch);

  const ProfilerEvents& events_;
  const HostMarks& marks_;
  const Track<uint32_t>& stacks_;
  bool has_shapes_ = false;
  bool has_tf32_products_ = false;
  ModuleTrack modules_;
  Track<bool> loading_;
  Track<bool> updating_;
  Track<bool> zeroing_;
  // The key is the sequence number of the first node that the place made.
  absl::btree_map<uint32_t, Place> origins_;
  absl::flat_hash_map<uint64_t, uint64_t> kernel_ns_by_correlation_;

  // These are of the step that is being read.
  pb::Work work_;
  absl::flat_hash_map<TextId, std::vector<OpenCall>> open_;
  absl::flat_hash_map<std::tuple<TextId, TextId, uint32_t, uint32_t, uint32_t, int>, uint32_t> numbers_;
  bool awaits_batch_ = true;
};

}  // namespace stallwatch
