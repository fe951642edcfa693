// The checks of `stallwatch doctor`, declared in the order in which they are shown. Each function returns the
// lines of its topic.
#pragma once

#include <string>
#include <vector>

#include "tools/stallwatch/doctor/doctor.h"
#include "tools/stallwatch/doctor/environment.h"

namespace stallwatch::doctor {

enum class Verdict { kOk, kSkipped, kWarning, kError };

struct Check {
  Verdict verdict;
  std::string topic;
  std::string message;
  std::string help;
};

using Checks = std::vector<Check>;
using CheckFunction = Checks(const Options&, const Environment&);

CheckFunction CheckPython, CheckDriver, CheckGpus, CheckLibraries, CheckRanks, CheckCores, CheckSharedMemory;
CheckFunction CheckHooks, RunProbes;

}  // namespace stallwatch::doctor
