// The reading side of the ring in proto/ring.h.
//
// The job can overwrite its rings at any moment, also while they are being read. The waiting bytes are
// therefore copied out first, and the cursors and each record's length are checked against that copy.
#pragma once

#include <absl/functional/function_ref.h>

#include <cstdint>
#include <string_view>

#include "proto/ring.h"

namespace stallwatch {

// Empties the ring, and passes each record's bytes to `take`. Returns false if the ring was corrupt, in which
// case everything from the damage on is skipped.
bool DrainRing(Ring& ring, absl::FunctionRef<void(std::string_view)> take);

}  // namespace stallwatch
