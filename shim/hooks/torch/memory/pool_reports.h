// Decides when a pool's holders are written, and writes them.
//
// Each record has the peak since the one before. It is written at the end of a batch, and only if it differs
// from that one, so a job whose memory is steady writes nothing. A steep rise is written at once, since the
// job may be killed before the batch ends. All these functions need MemoryLock.
#pragma once

#include <cstdint>

#include "shim/hooks/torch/memory/memory_records.h"

namespace stallwatch::shim {

// The pool is about to list its first block.
void NotePoolInUse(uint8_t pool);
// The pool is at a new peak.
void ReportSteepRise(uint8_t pool);
void ReportAfterBatch(uint64_t now_ns);
// Blocks have grown old before the batch that the curve is to follow has begun.
void RestartCurve();
void ReportFailure(uint8_t pool, wire::MemoryOrigin origin, const FailureRecord& failure);

}  // namespace stallwatch::shim
