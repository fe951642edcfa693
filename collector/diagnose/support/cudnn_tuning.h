// Recognises cuDNN's tuning of convolutions, which `cudnn.benchmark` repeats for each new shape of input.
//
// PyTorch then builds each candidate algorithm, times it with synchronisations, and empties its cache. A
// convolution that is tuned already does none of that.
#pragma once

#include "collector/timeline/rank_view.h"

namespace stallwatch {

// Returns whether this is a call of CUDA that a convolution of a training step has made.
bool IsCallInConvolution(const RankView& view, const SampleKey& key);

// Returns the host's time for tuning in the window, or 0 if that is no part of the loop.
uint64_t TuningNs(const RankView& view);

}  // namespace stallwatch
