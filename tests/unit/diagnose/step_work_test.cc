#include "collector/ledger/step_work.h"

#include "collector/render/work_json.h"
#include "collector/timeline/step_time.h"
#include "tests/unit/catch.h"
#include "tests/unit/diagnose/profiled_script.h"

namespace stallwatch {
namespace {

void AddRegion(pb::Work& work, uint64_t milliseconds) {
  pb::Work::Call& call = *work.add_calls();
  call.set_name("CompiledFunction");
  call.set_kind(pb::Work::Call::REGION);
  call.set_count(1);
  call.set_host_ns(milliseconds * kMillisecond);
}

TEST_CASE("a profile of some micro-batches stands for them all, and its update for one") {
  ProfiledScript script(/*passes_in_step=*/64);
  pb::Work& work = script.Profile(/*passes=*/4);
  AddProduct(work, 1, 4);
  AddProduct(work, 10, 1, pb::Work::Call::UPDATE);
  CHECK(script.Flops() == Approx(64 * 2e6 + 2e7));
}

TEST_CASE("a profile covers a whole number of steps") {
  CHECK(PassesToProfileForWork(0) == 1);
  CHECK(PassesToProfileForWork(1.01) == 1);
  CHECK(PassesToProfileForWork(4.0 / 3) == 4);
  CHECK(PassesToProfileForWork(1.2) == 6);
  CHECK(PassesToProfileForWork(16) == 16);
  CHECK(PassesToProfileForWork(500) == 32);
}

TEST_CASE("where batches vary, a mean step gets the rate of the profiled ones") {
  ProfiledScript script;
  for (const int64_t rows : {50, 50, 400}) AddProduct(script.Profile(1, /*milliseconds=*/rows), rows, 1);
  CHECK(script.Flops() == Approx(100 * 2e6));
  CHECK(script.View().rank.work.FlopsVary());
}

TEST_CASE("the mean of equal profiles is a whole number of operations in JSON") {
  ProfiledScript script;
  for (int profile = 0; profile < 3; ++profile) {
    pb::Work& work = script.Profile();
    for (int call = 0; call < 9; ++call) AddProduct(work, 1, 5);
  }
  Json json;
  AddWorkJson(script.View(), json);
  CHECK(json["work"]["flops"] == 9e7);
  CHECK(json["operators"].at(0)["flops"] == 9e7);
}

TEST_CASE("an operator counts once, whether or not it has called itself again") {
  ProfiledScript script;
  pb::Work& work = script.Profile();
  AddProduct(work, 1, 5);
  AddProduct(work, 1, 2).set_parent(1);
  CHECK(script.Flops() == Approx(5 * 2e6));
}

TEST_CASE("a custom function may hide arithmetic, but not those that PyTorch's wrappers add") {
  const auto [name, may_hide] = GENERATE(table<std::string, bool>({{"FlashAttnFunc", true},
                                                                   {"RegisterPostBackwardFunction", false},
                                                                   {"_DDPSink", false},
                                                                   {"Redistribute", false}}));
  ProfiledScript script;
  pb::Work& work = script.Profile();
  AddProduct(work, 1, 10);
  pb::Work::Call& node = *work.add_calls();
  node.set_name(name + "Backward");
  node.set_kind(pb::Work::Call::NODE);
  node.set_scope(pb::Work::Call::BACKWARD);
  node.set_count(1);
  node.set_host_ns(10 * kMillisecond);
  CHECK(script.Work().value_or(StepWork()).is_lower_bound == may_hide);
}

TEST_CASE("a count is withheld for what every profile shows, and not for a moment without a core") {
  const auto [regions_ms, flops] =
      GENERATE(table<std::vector<uint64_t>, double>({{{90}, 2e6}, {{90, 1, 90}, 2e6}, {{90, 90}, 0}}));
  ProfiledScript script;
  for (const uint64_t milliseconds : regions_ms) {
    pb::Work& work = script.Profile();
    AddRegion(work, milliseconds);
    AddProduct(work, 1, 1);
  }
  CHECK(script.Flops() == Approx(flops));
  CHECK(script.Work().value_or(StepWork()).is_lower_bound);
}

TEST_CASE("compiled code that leaves its products to PyTorch keeps its count, however long it takes") {
  ProfiledScript script;
  for (int profile = 0; profile < 3; ++profile) {
    pb::Work& work = script.Profile();
    AddRegion(work, 90);
    AddProduct(work, 1, 1).set_parent(1);
  }
  CHECK(script.Flops() == Approx(2e6));
}

TEST_CASE("a validation's calls are no work of a step, and a teacher's are") {
  ProfiledScript script;
  for (const bool validates : {true, false, true}) {
    pb::Work& work = script.Profile();
    work.set_holds_other_calls(validates);
    work.add_modules();
    AddProduct(work, 1, 1);
    AddProduct(work, 1, validates ? 50 : 1, pb::Work::Call::WITHOUT_GRAD).set_module(1);
    const bool has_clean_profile = !script.View().rank.work.profiles().front().record.holds_other_calls();
    CHECK(script.Flops() == Approx(has_clean_profile ? 4e6 : 2e6));
  }
  CHECK(script.Flops() == Approx(4e6));
}

TEST_CASE("a profile does not describe a later training that has another pace") {
  ProfiledScript script;
  AddProduct(script.Profile(), 1, 1);
  const uint64_t step_ms = GENERATE(100, 300);
  script.Steps(1, {{pb::PHASE_FORWARD, 100}});
  script.Pass(20 * kSecond, /*computing=*/true);
  pb::Step& step = *script.Next().mutable_step();
  step.set_starts_training(true);
  step.add_phase_ns(20 * kSecond);
  script.Steps(60, {{pb::PHASE_FORWARD, step_ms}});
  CHECK(script.Work().has_value() == (step_ms == 100));
}

TEST_CASE("only a GPU that is known by its whole name has a peak") {
  const auto peak = [](const char* name, Arithmetic arithmetic = Arithmetic::kBfloat16) {
    pb::GpuDevice gpu;
    gpu.set_name(name);
    return PeakFlopsPerSecond(gpu, arithmetic).value_or(0);
  };
  CHECK(peak("NVIDIA H100 80GB HBM3") == 989e12);
  CHECK(peak("NVIDIA H100 80GB HBM3 MIG 1g.10gb") == 0);
  CHECK(peak("NVIDIA GeForce RTX 4090 Laptop GPU") == 0);
  CHECK(peak("NVIDIA A10G") == 0);
  CHECK(peak("Tesla T4") == 0);
  CHECK(peak("Tesla T4", Arithmetic::kFloat16) == 65e12);
}

}  // namespace
}  // namespace stallwatch
