// Seeded jobs, for the property tests and as the fuzzers' seeds.
#pragma once

#include <cstdint>
#include <vector>

#include "proto/records.pb.h"

namespace stallwatch {

inline constexpr uint64_t kRandomJobStartNs = 5'000'000'000;

// Any events with any flags, as records in the order of their times.
std::vector<pb::Record> ArbitraryBoundaries(uint64_t seed, int count);

// A training loop of `steps` updates. The seed picks the length of each phase, accumulation and validation.
std::vector<pb::Record> LoopBoundaries(uint64_t seed, int steps);

// What a collector records of such a loop. The seed also picks the ranks, and how the job ends.
std::vector<pb::Record> RandomJob(uint64_t seed, int steps);

}  // namespace stallwatch
