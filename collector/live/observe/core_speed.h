// Measures how fast one core of this machine can multiply and add in float32.
//
// No table knows every processor, and a job's operators on the CPU need some yardstick.
#pragma once

#include <optional>

namespace stallwatch {

struct CoreSpeed {
  double flops_per_s = 0;  // This is 0 for a processor without AVX2.
  // PyTorch leaves products to MKL, which uses AVX-512 only on Intel's processors. On others that have it,
  // this is the rate with AVX2, which on Zen 5 is half of the first.
  std::optional<double> blas_flops_per_s;
};

// Measures for a millisecond or two, and returns the best of all calls so far, since a core is slower while
// its sibling computes.
CoreSpeed MeasureCoreSpeed();

}  // namespace stallwatch
