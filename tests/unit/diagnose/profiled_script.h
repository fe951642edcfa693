// A made-up run with steps of 100 ms, to which a test adds profiles of their work.
#pragma once

#include "collector/knowledge/tensor_types.h"
#include "collector/ledger/step_work.h"
#include "collector/timeline/step_time.h"
#include "tests/unit/diagnose/script.h"

namespace stallwatch {

// Adds a product of 2 x `rows` million operations, for each time that it is called.
inline pb::Work::Call& AddProduct(pb::Work& work, int64_t rows, uint64_t count,
                                  pb::Work::Call::Scope scope = pb::Work::Call::WITH_GRAD) {
  pb::Work::Call& call = *work.add_calls();
  call.set_name("aten::mm");
  call.set_scope(scope);
  call.set_count(count);
  call.set_host_ns(count * kMillisecond);
  for (const int64_t first_size : {rows, int64_t{1000}}) {
    pb::Argument& factor = *call.add_arguments();
    factor.set_type(kFloat32Type);
    factor.add_sizes(first_size);
    factor.add_sizes(1000);
  }
  return call;
}

struct ProfiledScript : Script {
  explicit ProfiledScript(uint32_t passes_in_step = 1) {
    backward_passes = passes_in_step;
    Steps(30, {{pb::PHASE_FORWARD, 100}});
  }

  pb::Work& Profile(uint32_t passes = 1, uint64_t milliseconds = 100) {
    pb::Work& work = *Next().mutable_work();
    work.set_backward_passes(passes);
    work.set_duration_ns(milliseconds * kMillisecond);
    return work;
  }
  std::optional<StepWork> Work() { return MeanStepWork(View().rank, TypicalSteps(View().rank)); }
  double Flops() { return Work().value_or(StepWork()).flops; }
};

}  // namespace stallwatch
