// The numbers of the .proto files that the shim needs, since it cannot link protobuf.
// tests/unit/shim/shim_records_test.cc holds them to the schema.
#pragma once

#include <cstdint>

namespace stallwatch::wire {

enum class WaitKind : uint32_t {
  kNone,
  kLock,
  kSleep,
  kPoll,
  kGil,
  kIo,
  kNetwork,
  kChild,
  kGpu,
  kNccl,
  kGc,
  kCollective,
  kGpuMemory,
  kLaunch,
};

// Counters below kFirstCallCounter are wait times, numbered as WaitKind.
enum Counter : uint32_t {
  kFirstCallCounter = 16,
  kLaunches = kFirstCallCounter,
  kAllocations,
  kFrees,
  kCopies,
  kBytesToDevice,
  kBytesToHost,
  kBytesOnDevice,
  kSyncs,
  kCollectives,
  kCollectiveBytes,
  kGlooNs,
  kGradientSyncs,
  kLargeGraphs,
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
  kStepReplay,
  kTakesOver,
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
  kCapturing = 256,
  kGpuDrained = 512,
  kReturnsGradients = 1024,
  kWeightsChanged = 2048,
  kWeightsSame = 4096,
  kWeightsUnseen = 8192,
};

enum class Phase : uint32_t { kOther, kData, kForward, kBackward, kOptimizer, kEval, kCount };
enum class LossKind : uint32_t { kFinite, kNotANumber, kInfinite };
enum class GpuCallKind : uint32_t { kSync, kCopyToHost, kCopyToDevice, kAllocate, kFree, kCount };
enum class GpuWorkKind : uint32_t { kKernel, kCopy, kMemset };
enum class GpuTiming : uint32_t { kOn, kOff, kDelivered, kGone };

enum class CollectiveKind : uint32_t {
  kAllReduce,
  kReduceScatter,
  kReduce,
  kAllGather,
  kAllToAll,
  kBroadcast,
  kGather,
  kScatter,
  kBarrier,
  kSend,
  kReceive,
  kJoin,
  kOther,
};

inline constexpr uint32_t kAnyPeer = UINT32_MAX;

}  // namespace stallwatch::wire
