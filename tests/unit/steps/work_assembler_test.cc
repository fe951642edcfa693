#include "collector/steps/work_assembler.h"

#include "collector/base/phases.h"
#include "proto/wire.h"
#include "tests/unit/catch.h"

namespace stallwatch {
namespace {

// The profile runs from 100 to 200, and has two calls.
struct WorkFixture {
  static constexpr uint32_t kNumber = 7;
  static constexpr uint32_t kCollective = 9;

  void Part(uint32_t part, bool is_last) {
    pb::Record record = NewRecord(1, 200);
    record.mutable_work()->set_number(kNumber);
    record.mutable_work()->set_part(part);
    record.mutable_work()->add_calls();
    record.mutable_work()->set_backward_passes(backward_passes);
    record.mutable_work()->set_duration_ns(is_last ? 100 : 0);
    assembler.Add(record);
  }
  void Profile() {
    Part(0, false);
    Part(1, true);
  }
  void Step(uint64_t end_ns, pb::Phase phase = pb::PHASE_FORWARD) {
    pb::Record record = NewRecord(1, end_ns);
    record.mutable_step()->mutable_phase_ns()->Resize(kPhaseCount, 0);
    record.mutable_step()->set_phase_ns(phase, 10);
    assembler.Add(record);
  }
  void Timing(pb::GpuTiming::State state, uint64_t time_ns) {
    pb::Record record = NewRecord(1, time_ns);
    record.mutable_gpu_timing()->set_state(state);
    record.mutable_gpu_timing()->set_until_ns(time_ns);
    assembler.Add(record);
  }
  void Kernel(uint32_t profile, uint32_t call, uint32_t kernel = 1) {
    pb::Record record;
    pb::GpuWork::Item& item = *record.mutable_gpu_work()->add_items();
    item.set_call(wire::IdOfWorkCall(profile, call));
    item.set_kernel(kernel);
    item.set_duration_ns(5);
    assembler.Add(record);
  }

  uint32_t backward_passes = 1;
  std::vector<pb::Work> written;
  WorkAssembler assembler{[](uint32_t kernel) { return kernel == kCollective; },
                          [this](const pb::Record& record) { written.push_back(record.work()); }};
};

TEST_CASE_METHOD(WorkFixture, "a profile waits for its kernels, and gets no other's and no collective") {
  Timing(pb::GpuTiming::ON, 50);
  Kernel(kNumber, 2);
  Profile();
  Step(210);
  Kernel(kNumber, 2);
  Kernel(kNumber, 1, kCollective);
  Kernel(kNumber + 1, 1);
  CHECK(written.empty());
  Timing(pb::GpuTiming::DELIVERED, 205);
  REQUIRE(written.size() == 1);
  CHECK(written[0].has_kernel_times());
  CHECK(written[0].calls(0).kernel_ns() == 0);
  CHECK(written[0].calls(1).kernel_ns() == 10);
}

TEST_CASE_METHOD(WorkFixture, "a profile of which only some kernels are known gets none") {
  const auto state =
      GENERATE(pb::GpuTiming::ON, pb::GpuTiming::OFF, pb::GpuTiming::LOST, pb::GpuTiming::GONE);
  if (state != pb::GpuTiming::ON) Timing(pb::GpuTiming::ON, 50);
  Timing(state, 150);
  Kernel(kNumber, 2);
  Profile();
  Timing(pb::GpuTiming::DELIVERED, 300);
  Step(210);
  REQUIRE(written.size() == 1);
  CHECK_FALSE(written[0].has_kernel_times());
  CHECK(written[0].calls(1).kernel_ns() == 0);
}

TEST_CASE_METHOD(WorkFixture, "a profile that has lost a part is dropped") {
  Part(0, false);
  Part(2, true);
  Step(210);
  assembler.Finish();
  CHECK(written.empty());
}

TEST_CASE_METHOD(WorkFixture, "a profile of one call is kept for inference, and dropped for validation") {
  const pb::Phase phase = GENERATE(pb::PHASE_FORWARD, pb::PHASE_EVAL);
  backward_passes = 0;
  Profile();
  Step(210, phase);
  CHECK(written.size() == (phase == pb::PHASE_FORWARD ? 1 : 0));
}

TEST_CASE_METHOD(WorkFixture,
                 "a profile is marked by a validation that it overlaps, and dropped for compiling") {
  const auto [end_ns, overlaps] =
      GENERATE(table<uint64_t, bool>({{90, false}, {150, true}, {210, true}, {300, false}}));
  const pb::Phase phase = GENERATE(pb::PHASE_EVAL, pb::PHASE_COMPILE);
  for (const uint64_t each_ns : {90, 150, 210, 300}) {
    if (each_ns == 210) Profile();
    Step(each_ns, each_ns == end_ns ? phase : pb::PHASE_FORWARD);
  }
  REQUIRE(written.size() == (overlaps && phase == pb::PHASE_COMPILE ? 0 : 1));
  if (!written.empty()) CHECK(written[0].holds_other_calls() == overlaps);
}

}  // namespace
}  // namespace stallwatch
