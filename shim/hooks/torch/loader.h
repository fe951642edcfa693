// Describes the DataLoader that a loop takes its batches from. The profiler's scope does not say which loader
// it belongs to, so the loader's iterator is found as `self` in the frame of `__next__`.
#pragma once

#include <cstdint>

namespace stallwatch::shim {

// Records the length and workers of the DataLoader whose `__next__` is ending, a few times a second.
void DescribeLoaderNowAndThen(uint64_t now_ns, bool gives_no_batch);

// Whether the loader whose `__next__` is ending gives no batch. This is false until some loader has given
// one.
bool GivesNoBatch();

}  // namespace stallwatch::shim
