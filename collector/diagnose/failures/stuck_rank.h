// stuck-step for one rank that waits for no other.
#pragma once

#include <cstdint>
#include <optional>

#include "collector/diagnose/finding.h"
#include "collector/timeline/rank_view.h"

namespace stallwatch {

inline constexpr const char* kAdviceOnRendezvous =
    "the rendezvous waits for ranks that have not come: check that WORLD_SIZE ranks were started, and that "
    "all reach MASTER_ADDR and MASTER_PORT";

// No excuse for a silence, such as computing, outlasts this.
inline constexpr uint64_t kLongestPatience = 300 * kSecond;

inline bool IsWaitForKernels(pb::WaitKind wait) { return wait == pb::WAIT_GPU || wait == pb::WAIT_LAUNCH; }

// After so long a silence a rank is stuck, and a snapshot must be at hand.
uint64_t SilenceLimitNs(const RankView& view);

// An error if it is stuck, and a fleeting note if it has long been computing. `is_awaited`: by other ranks.
std::optional<Finding> ExamineSilence(const RankView& view, bool is_awaited);

}  // namespace stallwatch
