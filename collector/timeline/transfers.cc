#include "collector/timeline/transfers.h"

#include <algorithm>

#include "collector/common/phases.h"

namespace stallwatch {
namespace {

// An upload advances once it has sent `bytes` more than a trickle.
struct Limits {
  uint64_t bytes;
  uint64_t trickle_bytes_per_second;
};
constexpr Limits kDuringScript{32 << 10, 4 << 10};
// Once the script has ended, a transfer is all that is left to wait for.
constexpr Limits kAtExit{2 << 10, 256};
// A logger that sends in bursts may have been seen at less than its true rate.
constexpr uint64_t kMarginOnHabit = 2;

}  // namespace

void Transfers::AddWorkingPulse(uint64_t interval_ns, const pb::Pulse& pulse) {
  usual_bytes_ += pulse.other_output_bytes();
  usual_ns_ += interval_ns;
  largest_usual_bytes_ = std::max(largest_usual_bytes_, pulse.other_output_bytes());
  allowance_bytes_ = kMarginOnHabit * largest_usual_bytes_;
  transferred_bytes_ = 0;
}

uint64_t Transfers::BeyondHabit(uint64_t interval_ns, uint64_t bytes) {
  const uint64_t refill = Whole(kMarginOnHabit * Share(interval_ns, usual_ns_) * usual_bytes_);
  const uint64_t allowed = std::min(allowance_bytes_ + refill, kMarginOnHabit * largest_usual_bytes_);
  allowance_bytes_ = Excess(allowed, bytes);
  return Excess(bytes, allowed);
}

bool Transfers::AddSilentPulse(uint64_t interval_ns, const pb::Pulse& pulse, bool may_upload) {
  const uint64_t of_others = BeyondHabit(interval_ns, pulse.other_output_bytes());
  if (may_upload) transferred_bytes_ += std::max(pulse.sent_bytes(), of_others);
  if (pulse.script_has_ended()) transferred_bytes_ += pulse.downloaded_bytes();
  const Limits& limits = pulse.script_has_ended() ? kAtExit : kDuringScript;
  transferred_bytes_ =
      Excess(transferred_bytes_, Whole(Seconds(interval_ns) * limits.trickle_bytes_per_second));
  if (transferred_bytes_ < limits.bytes) return false;
  transferred_bytes_ = 0;
  return true;
}

}  // namespace stallwatch
