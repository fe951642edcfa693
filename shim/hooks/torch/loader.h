#pragma once

#include <cstdint>

namespace stallwatch::shim {

// Records the length and workers of the DataLoader whose `__next__` is ending, a few times a second.
void DescribeLoaderNowAndThen(uint64_t now_ns);

}  // namespace stallwatch::shim
