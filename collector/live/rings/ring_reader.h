#pragma once

#include <absl/functional/function_ref.h>

#include <cstdint>
#include <string_view>

#include "proto/ring.h"

namespace stallwatch {

// Hands over a copy of each waiting record. Returns false if the ring was corrupt; what it held is then
// skipped.
bool DrainRing(Ring& ring, absl::FunctionRef<void(std::string_view)> take);

}  // namespace stallwatch
