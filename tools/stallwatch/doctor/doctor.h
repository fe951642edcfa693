// `stallwatch doctor` says, before a long run, whether this Python can train on this machine.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <filesystem>
#include <ostream>
#include <string>

namespace stallwatch::doctor {

struct Options {
  // If this is empty, `python` and then `python3` are tried on the path.
  std::string python;
  // This many ranks will run on this machine. With 0, the launcher's variables say, or else there is one for
  // each GPU.
  uint32_t ranks = 0;
  double probe_seconds = 10;
  // The default is long, since a first import from a network file system is slow.
  double python_seconds = 120;
  bool json = false;
  // This is the path of libstallwatch.so, in the form that LD_PRELOAD takes.
  absl::StatusOr<std::string> library;
  // This is the path of stallwatch-probe, or empty in a build without nvcc.
  std::filesystem::path probe;
};

// Returns the exit status: 1 if a check found an error, else 0.
int Run(const Options& options, std::ostream& out);

}  // namespace stallwatch::doctor
