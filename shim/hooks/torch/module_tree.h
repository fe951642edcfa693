// Learns the modules that a profiled step calls: their names, their parameters and the model's inputs.
//
// No hook is registered on any module. At the call of a module that is new to the profile, its tree is read
// from the `_modules` dictionaries, under the GIL. An operator later finds its module by the `self` of the
// innermost module call on its Python stack, which takes no GIL. Numbered siblings of one class share one
// number, so that the tables do not grow with a model's depth.
#pragma once

#include <cstdint>
#include <span>

#include "shim/events/work_records.h"

namespace stallwatch::shim {

// This is set while a profile runs. Every module call reads it.
inline constinit bool wants_module_calls = false;

// These three are for the stepping thread, with the GIL. In `inference`, a call without gradients has a batch
// too.
void ClearModuleTree(bool inference);
// `frame` is that of the module's `_call_impl`, which has just begun.
void NoteModuleInProfile(uint64_t frame);
// A backward pass has ended, so the next call of a model has the next batch.
void AwaitNextBatch();

// Returns the number of the innermost module that the calling thread runs, or 0. The search ends at
// `last_frame`.
uint32_t RunningModule(uint64_t last_frame);

std::span<const WorkModuleRecord> ProfiledModules();
std::span<const WorkBatchRecord> ProfiledBatches();

}  // namespace stallwatch::shim
