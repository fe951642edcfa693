// The folder that STALLWATCH_RAW_DIR names, in which a collector or a server keeps a copy of its input. This
// is for making the recordings in tests/replay.
#pragma once

#include <string_view>

#include "collector/base/file.h"

namespace stallwatch {

// Creates the file PID.`extension` there. The result is empty if the variable is not set, or on failure.
Descriptor CreateInRawFolder(std::string_view extension);

}  // namespace stallwatch
