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
//
// Where training goes backward on several GPUs, each has a mark at every boundary, and a clock of its own.
// They count as one GPU, which passes a boundary when the last of them does.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "collector/steps/gpu_step_assembler.h"

namespace stallwatch {

class MarkedSteps {
 public:
  MarkedSteps(uint32_t process, RecordSink sink);
  MarkedSteps(const MarkedSteps&) = delete;

  // Takes every Step of the process, and its GpuMarks.
  void Add(const pb::Record& record);

 private:
  static constexpr uint32_t kMaxDevices = GpuStepAssembler::kMaxDevices;

  struct Clock {
    // The GPU passed its last mark at this time, on its own clock.
    std::optional<int64_t> last_ns;
    // Adding this to the GPU's clock gives the host's. It is the least that the marks allow.
    int64_t offset_ns = 0;
  };

  // Says when a mark was passed, and the one before it, on the host's clock.
  struct Passage {
    int64_t before_ns = 0;
    int64_t passed_ns = 0;
    // The clock is new, or its offset has changed by so much that earlier marks cannot be compared with this.
    bool has_jumped = false;
    uint64_t devices = 0;
  };

  void AddMarks(uint64_t read_ns, const pb::GpuMarks& marks);
  // Ties a GPU's clock to the host's by the marks with these indexes, each of which can be compared with the
  // one before it, and fills their passages.
  static void TieClock(Clock& clock, uint64_t read_ns, const pb::GpuMarks& marks,
                       std::span<const int> indexes, std::vector<Passage>& passages);
  void AddBoundary(const pb::GpuMarks::Mark& mark, const Passage& passage);
  void AddTiming(pb::GpuTiming::State state, uint64_t from_ns, uint64_t until_ns);

  GpuStepAssembler assembler_;
  std::array<Clock, kMaxDevices> clocks_;
  // This joins the marks that have come so far for the next boundary.
  Passage joined_;
  uint64_t last_boundary_ns_ = 0;
  int64_t last_end_ns_ = 0;  // The GPUs passed the last boundary at this time.
  uint64_t devices_ = 0;     // at the last boundary
  uint64_t used_devices_ = 0;
};

}  // namespace stallwatch
