// Says which code has launched some GPU work. PyTorch's hooks know that, and CUPTI's need it.
#pragma once

#include <cstdint>

namespace stallwatch::shim {

struct LaunchOrigin {
  uint64_t stack = 0;
  uint32_t call = 0;  // as in pb.GpuWork.Item
};

}  // namespace stallwatch::shim
