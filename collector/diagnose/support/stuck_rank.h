// Judges the silence of one rank that waits for no other, on behalf of failures/stuck_step.cc.
//
// A silence is stuck once it exceeds a limit, which grows with the silences that the rank has come out of
// before. A rank that computes or may be uploading gets much longer. A snapshot of all threads then shows
// which thread is at fault, and what it waits for.
#pragma once

#include <cstdint>
#include <optional>

#include "collector/diagnose/finding.h"
#include "collector/timeline/rank_view.h"

namespace stallwatch {

inline constexpr const char* kAdviceOnRendezvous =
    "the rendezvous waits for ranks that have not come: check that WORLD_SIZE ranks were started, and that "
    "all reach MASTER_ADDR and MASTER_PORT";

// No excuse for a silence, such as computing, holds for longer than this.
inline constexpr uint64_t kMaxPatienceNs = 300 * kSecond;

inline bool IsWaitForKernels(pb::WaitKind wait) { return wait == pb::WAIT_GPU || wait == pb::WAIT_LAUNCH; }

// Returns the length of silence after which the rank is stuck.
uint64_t SilenceLimitNs(const RankView& view);

// Returns an error if the rank is stuck, and a fleeting note if it has been computing for long. `is_awaited`
// says whether other ranks wait for this one.
std::optional<Finding> ExamineSilence(const RankView& view, bool is_awaited);

}  // namespace stallwatch
