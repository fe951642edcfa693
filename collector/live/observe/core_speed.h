// Measures how fast one core of this machine can multiply and add in float32.
//
// No table knows every processor, and a job's operators on the CPU need some yardstick.
#pragma once

namespace stallwatch {

// Measures for about a millisecond, and returns the best of all calls so far, since a core is slower while
// its sibling computes. Returns 0 for a processor without AVX2.
double MeasureCoreFlopsPerSecond();

}  // namespace stallwatch
