// Finds the traces that the hosts of one job left in a shared folder.
#pragma once

#include <filesystem>
#include <vector>

namespace stallwatch {

// `trace` and the traces of its job's other hosts in the run folders beside its own, in the order of their
// ranks. A trace that cannot be read, and that may be one of the job's, comes last. So whoever opens them all
// gets its error, and not a report that lacks a host or has one from another run.
std::vector<std::filesystem::path> FindJobTraces(const std::filesystem::path& trace);

}  // namespace stallwatch
