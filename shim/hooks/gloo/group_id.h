#pragma once

#include <cstdint>

namespace stallwatch::shim {

// For the Gloo group that the calling thread is about to make: a number that each of its members arrives at.
// Takes the GIL.
uint64_t NewGlooGroupId(uint32_t size);

}  // namespace stallwatch::shim
