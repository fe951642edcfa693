// Gives a Gloo group an id on which all its members agree, though they cannot be asked. Gloo's constructor is
// not told the group's name, so the name is read from the frame of torch.distributed that calls it.
#pragma once

#include <cstdint>

namespace stallwatch::shim {

// Returns the id of the group that the calling thread is about to make. Takes the GIL.
uint64_t NewGlooGroupId(uint32_t size);

}  // namespace stallwatch::shim
