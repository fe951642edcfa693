#pragma once

namespace stallwatch::shim {

// Starts the collector on `listener`, as no child of this process. On failure, holds a complaint.
bool SpawnCollector(int listener);

}  // namespace stallwatch::shim
