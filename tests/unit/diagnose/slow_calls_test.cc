#include "collector/diagnose/support/slow_calls.h"

#include "tests/unit/catch.h"
#include "tests/unit/diagnose/profiled_script.h"

namespace stallwatch {
namespace {

// Returns what a step loses to a product of 2 GFLOP in another type than float32, on a core that can do 200
// GFLOP/s.
double MillisecondsLost(uint32_t type, uint64_t milliseconds, std::optional<double> blas_flops_per_s) {
  ProfiledScript script;
  pb::Work& profile = script.Profile();
  profile.set_core_flops_per_s(200e9);
  if (blas_flops_per_s) profile.set_blas_flops_per_s(*blas_flops_per_s);
  pb::Work::Call& product = AddProduct(profile, 1000, 1);
  product.set_host_ns(milliseconds * kMillisecond);
  for (pb::Argument& factor : *product.mutable_arguments()) factor.set_type(type);
  const StepWork work = script.Work().value_or(StepWork());
  const std::vector<SlowCalls> found = FindSlowCalls(script.View(), work);
  return found.empty() ? 0 : found.front().lost_ns / kMillisecond;
}

TEST_CASE("products are held to the vectors that PyTorch's library uses on this processor") {
  // In float32 the product takes 11.8 ms with all of the core, and 23.5 ms with half of it.
  CHECK(MillisecondsLost(kBfloat16Type, 90, std::nullopt) == Approx(90 - 11.8).margin(0.1));
  CHECK(MillisecondsLost(kBfloat16Type, 90, 100e9) == Approx(90 - 23.5).margin(0.1));
  CHECK(MillisecondsLost(kBfloat16Type, 40, std::nullopt) > 0);
  CHECK(MillisecondsLost(kBfloat16Type, 40, 100e9) == 0);
}

TEST_CASE("a product of integers is slow from one and a half times what floats take") {
  constexpr uint32_t kInt64Type = 4;
  CHECK(MillisecondsLost(kInt64Type, 40, 100e9) == Approx(40 - 23.5).margin(0.1));
  CHECK(MillisecondsLost(kInt64Type, 30, 100e9) == 0);
}

}  // namespace
}  // namespace stallwatch
