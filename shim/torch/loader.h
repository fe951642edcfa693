#pragma once

namespace stallwatch::shim {

// Records the length and workers of the DataLoader whose `__next__` has just begun, a few times a second.
void DescribeLoaderNowAndThen();

}  // namespace stallwatch::shim
