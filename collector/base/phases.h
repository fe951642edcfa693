// The phases into which a job's wall time is split, their names, and sums of time by phase.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <numeric>
#include <string_view>

#include "collector/base/numbers.h"
#include "proto/records.pb.h"
#include "proto/shared_memory.h"

namespace stallwatch {

inline constexpr int kPhaseCount = pb::Phase_ARRAYSIZE;
using PhaseTimes = std::array<uint64_t, kPhaseCount>;

// The phases are shown in this order.
inline constexpr std::array<pb::Phase, kPhaseCount> kPhases = {
    pb::PHASE_DATA,      pb::PHASE_ROLLOUT, pb::PHASE_FORWARD, pb::PHASE_BACKWARD,
    pb::PHASE_OPTIMIZER, pb::PHASE_EVAL,    pb::PHASE_COMPILE, pb::PHASE_OTHER};

// An enum read from a file or from the job may hold any number.
inline pb::Phase KnownPhase(int phase) {
  return pb::Phase_IsValid(phase) ? static_cast<pb::Phase>(phase) : pb::PHASE_OTHER;
}

inline std::string_view PhaseName(pb::Phase phase) {
  constexpr std::string_view kNames[kPhaseCount] = {"other",     "data", "forward", "backward",
                                                    "optimizer", "eval", "compile", "rollout"};
  return kNames[KnownPhase(phase)];
}

inline std::string_view WaitName(pb::WaitKind kind) {
  constexpr std::string_view kNames[pb::WaitKind_ARRAYSIZE] = {
      "none",  "lock", "sleep", "poll", "gil",        "io",         "network",
      "child", "gpu",  "nccl",  "gc",   "collective", "gpu_memory", "launch"};
  return pb::WaitKind_IsValid(kind) ? kNames[kind] : "unknown";
}

// Copies a record's repeated field, which may be shorter or longer than the number of phases.
template <typename Numbers>
PhaseTimes ToPhaseTimes(const Numbers& numbers) {
  PhaseTimes times{};
  std::copy_n(numbers.begin(), std::min<size_t>(numbers.size(), kPhaseCount), times.begin());
  return times;
}

inline void AddTimes(PhaseTimes& sum, const PhaseTimes& more) {
  for (const pb::Phase phase : kPhases) sum[phase] += more[phase];
}

inline PhaseTimes Scaled(PhaseTimes times, double factor) {
  for (uint64_t& ns : times) ns = ClampToU64(ns * factor);
  return times;
}

// A PhaseSpan is one uninterrupted stay in a phase. The `spans` of a pb::Step hold each packed into one
// integer.
struct PhaseSpan {
  static constexpr int kPhaseBits = 3;
  static PhaseSpan Unpack(uint64_t packed) {
    return {KnownPhase(static_cast<int>(packed % (1 << kPhaseBits))), packed >> kPhaseBits};
  }
  uint64_t Pack() const { return duration_ns << kPhaseBits | phase; }

  pb::Phase phase;
  uint64_t duration_ns;
};

inline uint64_t Total(const PhaseTimes& times) {
  return std::accumulate(times.begin(), times.end(), uint64_t{0});
}

// Validation and compiling are no part of a step's time.
inline bool IsTraining(int phase) { return phase != pb::PHASE_EVAL && phase != pb::PHASE_COMPILE; }

// Rollouts are training too, but what an update costs is judged without them.
inline bool IsPartOfUpdate(pb::Phase phase) { return IsTraining(phase) && phase != pb::PHASE_ROLLOUT; }

inline uint64_t TrainingTotal(const PhaseTimes& times) {
  return Total(times) - times[pb::PHASE_EVAL] - times[pb::PHASE_COMPILE];
}

// Returns whether this kind of wait may be for another rank. With NCCL, such a wait shows as one for the GPU.
inline bool IsPeerWait(uint32_t counter) {
  return counter == pb::WAIT_COLLECTIVE || counter == pb::WAIT_NCCL || counter == pb::WAIT_GPU;
}

}  // namespace stallwatch
