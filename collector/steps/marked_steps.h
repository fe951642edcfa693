// Turns the shim's marks into a GpuStep for each step that has one at every boundary.
//
// A mark has the host's time at a boundary, and the GPU's time since the mark before. The two clocks are
// first tied together: the GPU passed a mark no earlier than it was placed or last seen unreached, and no
// later than it was read.
//
// The GPU's time between two marks belongs to the host's span between those boundaries. From the moment at
// which the host had finished that span, all its work was queued, so the GPU was certainly busy. That part is
// given to a GpuStepAssembler as one item of work. The part before it then counts as idle, although the GPU
// may have worked on what the host was still launching. timeline/gpu_load.h decides that.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>

#include "collector/steps/gpu_step_assembler.h"

namespace stallwatch {

class MarkedSteps {
 public:
  MarkedSteps(uint32_t process, RecordSink sink);
  MarkedSteps(const MarkedSteps&) = delete;

  // Takes every Step of the process, and its GpuMarks.
  void Add(const pb::Record& record);

 private:
  struct Passed {
    uint64_t boundary_ns;
    int64_t gpu_ns;  // on the GPU's own clock
  };

  // Says which GPUs were given work before a mark.
  struct Workers {
    uint64_t boundary_ns;
    bool marked_gpu;
    bool other_gpus;
  };

  void AddMarks(uint64_t read_ns, const pb::GpuMarks& marks);
  // Ties the clocks by the marks from `first` up to the next that cannot be compared, and returns that one's
  // index.
  int TieClocks(uint64_t read_ns, const pb::GpuMarks& marks, int first);
  void AddMark(const pb::GpuMarks::Mark& mark);
  void WriteStep(pb::Record record);
  void AddTiming(pb::GpuTiming::State state, uint64_t from_ns, uint64_t until_ns);

  RecordSink sink_;
  GpuStepAssembler assembler_;
  std::optional<Passed> last_;
  // Adding this to the GPU's clock gives the host's. It is the least that the marks allow.
  int64_t offset_ns_ = 0;
  // The offset has changed by so much that the next mark cannot be compared with the last.
  bool offset_has_jumped_ = false;
  // These are the marks of the steps that are not yet written.
  std::deque<Workers> workers_;
};

}  // namespace stallwatch
