// Lists the kernels that were launched before a CUDA error or a hang, since one of them is likely at fault.
#pragma once

#include <cstdint>
#include <string>

#include "collector/timeline/timeline.h"

namespace stallwatch {

// Returns text such as "a, b (3 times), c", which names the last few different kernels, oldest first.
std::string DescribeLastKernels(const Timeline& timeline,
                                const google::protobuf::RepeatedField<uint32_t>& kernels);

}  // namespace stallwatch
