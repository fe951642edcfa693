// The numbers of records.proto that the shim needs, since it cannot link protobuf.
// tests/unit/shim_records_test.cc holds them to the schema.
#pragma once

#include <cstdint>

namespace stallwatch::wire {

enum class WaitKind : uint32_t { kNone, kLock, kSleep, kPoll, kGil, kIo, kNetwork, kChild, kGpu, kNccl };

// Counters below kFirstGpuCounter are wait times, numbered as WaitKind.
enum Counter : uint32_t {
  kFirstGpuCounter = 16,
  kLaunches = kFirstGpuCounter,
  kAllocations,
  kFrees,
  kCopies,
  kCopiedBytes,
  kSyncs,
  kCollectives,
  kCounterEnd,
};

enum class Event : uint32_t {
  kDataBegin = 1,
  kDataEnd,
  kForward,
  kForwardNoGrad,
  kBackwardBegin,
  kBackwardEnd,
  kOptimizerBegin,
  kOptimizerEnd,
  kZeroGradBegin,
  kZeroGradEnd,
  kCompiledBegin,
  kCompiledEnd,
  kScalerUpdate,
};

enum Flag : uint32_t {
  kInData = 1,
  kInBackward = 2,
  kInOptimizer = 4,
  kInZeroGrad = 8,
  kInCompiled = 16,
  kGraphGrew = 32,
  kCreatesGraph = 64,
  kHasOptimizer = 128,
};

}  // namespace stallwatch::wire
