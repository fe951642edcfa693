// Finds the other parts of stallwatch from where this program is, in a build folder or installed anywhere.
#pragma once

#include <absl/status/statusor.h>

#include <filesystem>
#include <string>

namespace stallwatch {

// Finds a program that is installed under libexec, such as stallwatch-hosts.
absl::StatusOr<std::filesystem::path> FindHelperProgram(const std::string& name);

// Returns the shim's path in a form that LD_PRELOAD accepts. That may be the path of a link, which this call
// makes.
absl::StatusOr<std::string> PreloadPath();

}  // namespace stallwatch
