// Decides whether the bytes that a silent rank sends are an upload that advances.
//
// Loggers and heartbeats send too, and go on doing so while the job hangs. They are told apart in two ways.
// Anything below a trickle is ignored, and other threads count only for what they send beyond their usual
// rate from the time when steps went on. Once the script has ended, an uploader may be working off its queue
// at its usual rate, so then only what a heartbeat would send is ignored.
#pragma once

#include <cstdint>

#include "proto/records.pb.h"

namespace stallwatch {

class Transfers {
 public:
  // Takes a pulse in which the rank passed a boundary.
  void AddWorkingPulse(uint64_t interval_ns, const pb::Pulse& pulse);
  // Returns whether enough has been sent to count as progress. Without `may_upload`, nothing is.
  bool AddSilentPulse(uint64_t interval_ns, const pb::Pulse& pulse, bool may_upload);

 private:
  uint64_t BytesBeyondUsual(uint64_t interval_ns, uint64_t bytes);

  // These fields sum what other threads have sent in working pulses.
  uint64_t usual_bytes_ = 0;
  uint64_t usual_ns_ = 0;
  uint64_t largest_usual_bytes_ = 0;
  // Other threads may send this much more without its counting as progress. The allowance refills with time.
  uint64_t allowance_bytes_ = 0;
  uint64_t transferred_bytes_ = 0;
  uint64_t background_bytes_ = 0;
};

}  // namespace stallwatch
