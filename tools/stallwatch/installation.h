// Finds the other parts of stallwatch from where this program is, in a build folder or installed anywhere.
#pragma once

#include <absl/status/statusor.h>

#include <filesystem>
#include <string>

namespace stallwatch {

// One of those under libexec.
absl::StatusOr<std::filesystem::path> FindHelperProgram(const std::string& name);

// The shim's path in a form that LD_PRELOAD accepts.
absl::StatusOr<std::string> PreloadPath();

}  // namespace stallwatch
