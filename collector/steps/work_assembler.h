// Joins the parts of one process's Work records, and adds what the shim cannot know: the phases of the steps
// that a profile overlaps, and the time of the kernels that its calls launched.
//
// A profile therefore waits for the step in which it ends and, if kernel times were taken all through it, for
// those. The hazard is a profile of which only some kernels are known, since its other calls would look free.
// Such a profile is written without any.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <deque>
#include <functional>
#include <optional>

#include "collector/base/record_sink.h"

namespace stallwatch {

class WorkAssembler {
 public:
  using KernelTest = std::function<bool(uint32_t kernel)>;

  // A collective's kernel mostly waits for other ranks, so it is no work of the call that launched it.
  WorkAssembler(KernelTest communicates, RecordSink sink)
      : communicates_(std::move(communicates)), sink_(std::move(sink)) {}

  // Takes the process's Step, Work, GpuWork and GpuTiming records, and ignores others.
  void Add(const pb::Record& record);
  // Call this when the process has ended.
  void Finish();

 private:
  struct Waiting {
    uint64_t BeginNs() const { return SaturatingSub(record.time_ns(), record.work().duration_ns()); }

    pb::Record record;
    bool awaits_kernels = false;
    bool compiles = false;
  };

  void AddPart(const pb::Record& part);
  void AddStep(uint64_t end_ns, const pb::Step& step);
  void AddTiming(uint64_t time_ns, const pb::GpuTiming& timing);
  void WriteThoseReady();
  void WriteFirst();

  KernelTest communicates_;
  RecordSink sink_;
  pb::Work parts_;
  uint32_t next_part_ = 0;
  std::deque<Waiting> waiting_;
  // The key is a call's id. A kernel may end before its profile does.
  absl::flat_hash_map<uint32_t, uint64_t> kernel_ns_;
  // These are the ends of the last step, of the last that validated or collected a rollout, and of the last
  // that compiled.
  uint64_t stepped_ns_ = 0;
  uint64_t other_calls_ns_ = 0;
  uint64_t compiled_ns_ = 0;
  // Kernel times were last taken between these two times.
  std::optional<uint64_t> timing_on_ns_;
  uint64_t timing_off_ns_ = 0;
  uint64_t delivered_ns_ = 0;
  uint64_t lost_until_ns_ = 0;
};

}  // namespace stallwatch
