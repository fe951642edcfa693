// Finds how many batches a loader's epoch has, without calling `len`.
//
// A sampler's `__len__` is the job's code, or calls it: it may raise, sleep or draw random numbers. But a
// sampler that has begun an epoch has taken the length itself, and holds it as a number, a range or a list of
// indexes. For any other sampler, the length is known once the job has asked its loader for it, or an epoch
// has run to its end. These need the GIL.
#pragma once

#include <cstdint>

#include "shim/python/api.h"

namespace stallwatch::shim {

// Notes the result whenever the job asks a DataLoader for its length. This does nothing until PyTorch has
// defined that class, and nothing a second time.
void WatchLengthOfLoaders();

// Returns the length of the epoch for a DataLoader's iterator that has given a batch, or 0 if it is not
// known.
int64_t BatchesInEpoch(const Object& iterator);

// Learns the length of the epoch from an iterator that is raising StopIteration.
void NoteEndOfEpoch(const Object& iterator);

}  // namespace stallwatch::shim
