// The client's activity buffers. A record takes its place when its work is queued and gets its times when
// the buffer is handed back, so one unfinished kernel holds up every record beside it.
#pragma once

#include <cupti.h>

#include <memory>

#include "core/work.h"

namespace fake_gpu {

// These two replace whoever registered before, even for buffers already taken, as CUPTI's do.
void SetBufferCallbacks(CUpti_BuffersCallbackRequestFunc request, CUpti_BuffersCallbackCompleteFunc complete);
void SetClock(CUpti_TimestampCallbackFunc clock);

uint64_t Timestamp();

// `span` is null for a record without times. Otherwise its start and end go to `times_offset` in the record.
void AppendRecord(const void* record, size_t size, std::shared_ptr<Span> span, size_t times_offset);

template <typename Record>
void AppendTimedRecord(const Record& record, std::shared_ptr<Span> span) {
  static_assert(offsetof(Record, end) == offsetof(Record, start) + sizeof(uint64_t));
  AppendRecord(&record, sizeof(record), std::move(span), offsetof(Record, start));
}

// Records start at multiples of 8.
constexpr size_t Padded(size_t size) { return (size + 7) / 8 * 8; }

enum class Flush { kFullBuffers, kFinishedBuffers, kForced };
CUptiResult FlushBuffers(Flush which);

void DropRecord();
size_t TakeDroppedCount();

// Borrows a buffer, once, and never hands it back, as in https://github.com/pytorch/pytorch/pull/195207.
void KeepBuffer();

// Returns whether all work that has a record has ended.
bool HasAllFinished();

// Returns once all work that has a record has ended.
void AwaitRecordedWork();
// Adds an exit handler, which aborts if a thread is in AwaitRecordedWork.
void CrashIfTornDownWhileWaiting();

}  // namespace fake_gpu
