#include "collector/live/profile_schedule.h"

#include <algorithm>

namespace stallwatch {
namespace {

constexpr uint64_t kFirstProfilePause = 4 * kSecond;
constexpr uint64_t kLongestProfilePause = 600 * kSecond;
// Profiles may cost this share of the run, and a shorter run gets as much as one of ten minutes.
constexpr double kProfileBudget = 0.001;
constexpr uint64_t kShortestBudgetedRun = 600 * kSecond;
// tools/benchmarks/profile_cost.py measures a call at about three quarters of this. A profile also clears and
// sorts its tables.
constexpr uint64_t kProfileCallNs = kMicrosecond;
constexpr uint64_t kProfileFixedNs = kMillisecond;

}  // namespace

uint64_t ProfileCostNs(const Rank& rank) {
  return rank.profile_calls * kProfileCallNs + rank.profiles * kProfileFixedNs;
}

bool ProfileSchedule::IsDue(const Rank& rank) const {
  if (next_ns_ == 0) return true;
  const uint64_t run_ns = std::max(SaturatingSub(rank.now_ns, rank.start_ns), kShortestBudgetedRun);
  // The next profile is expected to cost as much as the mean of those before it.
  const double cost_ns = ProfileCostNs(rank) + Share(ProfileCostNs(rank), rank.profiles);
  return rank.now_ns >= next_ns_ && cost_ns <= kProfileBudget * run_ns;
}

void ProfileSchedule::NoteRequest(const Rank& rank) {
  pause_ns_ = std::clamp(2 * pause_ns_, kFirstProfilePause, kLongestProfilePause);
  next_ns_ = rank.now_ns + pause_ns_;
}

}  // namespace stallwatch
