#pragma once

#include <sys/types.h>

namespace stallwatch::shim {

// Starts the collector on `listener`, as no child of this process. On failure, holds a complaint.
bool SpawnCollector(int listener);

// 0 unless this process, or one that it was forked from, has started one.
pid_t SpawnedCollector();

}  // namespace stallwatch::shim
