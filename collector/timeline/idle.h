// Tells a process that has no work from one that is stuck.
//
// A pool's worker between trials, and a server between requests, have trained and are silent, perhaps for
// ever. What marks them is where they wait: in the pool's or the server's own loop, outside all code that
// trains. A wait in the job's own code is idle only in a loop that trains a new model for each task.
#pragma once

#include "collector/timeline/stacks.h"

namespace stallwatch {

struct IdleContext {
  bool has_peers = false;            // the rank is in a process group, whose store listens like a server
  bool other_rank_has_work = false;  // another rank trains, and is reported itself if it hangs
};

// Whether the rank is in a phase that only a running step has. Forward may also be validation, or serving.
bool IsWithinStep(const pb::Pulse& pulse);

bool IsIdle(const pb::Pulse& pulse, const Stacks& stacks, const IdleContext& context);

}  // namespace stallwatch
