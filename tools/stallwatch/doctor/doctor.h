// `stallwatch doctor`: says, before a long run, whether this Python can train on this machine.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <filesystem>
#include <ostream>
#include <string>

namespace stallwatch::doctor {

struct Options {
  std::string python;  // empty: `python`, or else `python3`, on the path
  uint32_t ranks = 0;  // on this host; 0: as the launcher's variables say, or one for each GPU
  double probe_seconds = 10;
  double python_seconds = 120;  // a first import from a network file system is slow
  bool json = false;
  absl::StatusOr<std::string> library;  // libstallwatch.so, as LD_PRELOAD takes it
  std::filesystem::path probe;          // stallwatch-probe, which a build without nvcc lacks
};

// Returns the exit status: 1 if a check found an error, else 0.
int Run(const Options& options, std::ostream& out);

}  // namespace stallwatch::doctor
