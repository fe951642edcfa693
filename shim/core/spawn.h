// Starts the collector so that the job cannot notice: it gets no child, no SIGCHLD and no call of its fork
// handlers.
#pragma once

#include <sys/types.h>

namespace stallwatch::shim {

// Starts the collector on `listener`, and holds a complaint if that fails.
bool SpawnCollector(int listener);

// Returns the pid of the collector that this process, or one that it was forked from, has started, or else 0.
pid_t SpawnedCollector();

}  // namespace stallwatch::shim
