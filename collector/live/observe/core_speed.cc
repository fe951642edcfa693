#include "collector/live/observe/core_speed.h"

#include <algorithm>
#include <cstdint>

#include "collector/base/numbers.h"

namespace stallwatch {
namespace {

// Each trial is so short that most run without losing the core.
constexpr int kSpeedTrials = 40;
constexpr int kRoundsInTrial = 4096;
// This many independent sums keep both of a core's units busy.
constexpr int kSumsInRound = 10;

// This is in assembly, so that the result does not depend on how the collector is compiled. The registers
// start at zero, since leftovers could be denormal numbers, which are slow.
#define STALLWATCH_RUN_ROUNDS(kind)                                                                    \
  int rounds = kRoundsInTrial;                                                                         \
  asm volatile(                                                                                        \
      "vzeroall\n"                                                                                     \
      "1:\n"                                                                                           \
      ".irp sum,0,1,2,3,4,5,6,7,8,9\n"                                                                 \
      "vfmadd231ps %%" kind "10, %%" kind "11, %%" kind                                                \
      "\\sum\n"                                                                                        \
      ".endr\n"                                                                                        \
      "dec %0\n"                                                                                       \
      "jnz 1b\n"                                                                                       \
      "vzeroupper"                                                                                     \
      : "+r"(rounds)                                                                                   \
      :                                                                                                \
      : "cc", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10", \
        "xmm11", "xmm12", "xmm13", "xmm14", "xmm15")

void RunAvx2Rounds() { STALLWATCH_RUN_ROUNDS("ymm"); }
void RunAvx512Rounds() { STALLWATCH_RUN_ROUNDS("zmm"); }
#undef STALLWATCH_RUN_ROUNDS

double BestRateOf(void (*run_rounds)(), int lanes) {
  uint64_t shortest_ns = UINT64_MAX;
  for (int trial = 0; trial < kSpeedTrials; ++trial) {
    const uint64_t begin_ns = NowNs();
    run_rounds();
    shortest_ns = std::min(shortest_ns, NowNs() - begin_ns);
  }
  return Share(2.0 * lanes * kSumsInRound * kRoundsInTrial, Seconds(shortest_ns));
}

}  // namespace

CoreSpeed MeasureCoreSpeed() {
  static CoreSpeed best;
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return best;
  const bool has_avx512 = __builtin_cpu_supports("avx512f");
  if (has_avx512 && !__builtin_cpu_is("intel"))
    best.blas_flops_per_s = std::max(best.blas_flops_per_s.value_or(0), BestRateOf(RunAvx2Rounds, 8));
  best.flops_per_s =
      std::max(best.flops_per_s, has_avx512 ? BestRateOf(RunAvx512Rounds, 16) : BestRateOf(RunAvx2Rounds, 8));
  return best;
}

}  // namespace stallwatch
