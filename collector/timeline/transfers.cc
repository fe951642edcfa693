#include "collector/timeline/transfers.h"

#include <algorithm>

#include "collector/base/phases.h"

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
constexpr uint64_t kMarginOnUsualRate = 2;

// Adds `bytes` to `total`, less the trickle. Returns whether that has reached the limit, and then starts
// again.
bool Advances(uint64_t& total, uint64_t bytes, uint64_t interval_ns, const Limits& limits) {
  total = SaturatingSub(total + bytes, ClampToU64(Seconds(interval_ns) * limits.trickle_bytes_per_second));
  if (total < limits.bytes) return false;
  total = 0;
  return true;
}

}  // namespace

void Transfers::AddWorkingPulse(uint64_t interval_ns, const pb::Pulse& pulse) {
  usual_bytes_ += pulse.other_output_bytes();
  usual_ns_ += interval_ns;
  largest_usual_bytes_ = std::max(largest_usual_bytes_, pulse.other_output_bytes());
  allowance_bytes_ = kMarginOnUsualRate * largest_usual_bytes_;
  transferred_bytes_ = 0;
}

uint64_t Transfers::BytesBeyondUsual(uint64_t interval_ns, uint64_t bytes) {
  const uint64_t refill = ClampToU64(kMarginOnUsualRate * Share(interval_ns, usual_ns_) * usual_bytes_);
  const uint64_t allowed = std::min(allowance_bytes_ + refill, kMarginOnUsualRate * largest_usual_bytes_);
  allowance_bytes_ = SaturatingSub(allowed, bytes);
  return SaturatingSub(bytes, allowed);
}

bool Transfers::AddSilentPulse(uint64_t interval_ns, const pb::Pulse& pulse, bool may_upload) {
  const uint64_t of_others = BytesBeyondUsual(interval_ns, pulse.other_output_bytes());
  const uint64_t sent = may_upload ? std::max(pulse.sent_bytes(), of_others) : 0;
  if (!pulse.script_has_ended()) return Advances(transferred_bytes_, sent, interval_ns, kDuringScript);
  const uint64_t background = std::max(pulse.other_output_bytes(), pulse.background_bytes());
  const bool drains_queue = Advances(background_bytes_, background, interval_ns, kDuringScript);
  return Advances(transferred_bytes_, sent + pulse.downloaded_bytes(), interval_ns, kAtExit) || drains_queue;
}

}  // namespace stallwatch
