// Charges the stepping thread's own time, phase by phase, as ledger.h describes.
#pragma once

#include "collector/ledger/ledger.h"

namespace stallwatch {

// `kind` is a pb::WaitKind.
Account AccountOfWait(int kind);

// Returns the account that a sample shows by itself, with all computing as Python.
Account AccountOfSample(const SampleKey& key);

// A wait for the GPU is charged as math, in the phase that waits.
Ledger ChargeHost(const RankView& view, const StepAggregate& aggregate);

}  // namespace stallwatch
