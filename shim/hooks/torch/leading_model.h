// Says where batches begin in a process that has not trained, from the order in which it calls its models.
//
// One model leads, and each call of it begins a batch. The others are further parts of that batch: a head, a
// decoder, the members of an ensemble. The hazard is that the job moves on to another model, whose batches
// must then be counted, and must not be compared with the first one's. So another model takes the lead:
//
//   - at once, if it has been built since the last call of a model, unless the leader has come back after
//   such a one;
//   - at its second call, if the leader had been running alone;
//   - otherwise after some calls without the leader. That number doubles each time, so in a loop over many
//     models it soon exceeds theirs, and the lead stays put.
//
// A module without weights leads only once no model has been called for a while, and gives way to any model.
// A leader that is called again soon after it gave way takes the lead back, and holds it longer next time.
// All of these functions need the GIL.
#pragma once

#include <cstdint>

namespace stallwatch::shim {

bool HasLeadingModel();
bool IsLeadingModel(uint64_t module);

// The stepping thread calls this model. Returns the flags for a boundary, which is due if there are any.
uint32_t NoteModelCall(uint64_t model);

// Does the same for an outermost call of any other module, once a model has led.
uint32_t NoteCallWithoutWeights(uint64_t module);

// The calling thread has made a parameter.
void NoteNewParameter();
// Whether any has been made, outside a module's call, since the last call of a model.
bool HasBuiltModel();

}  // namespace stallwatch::shim
