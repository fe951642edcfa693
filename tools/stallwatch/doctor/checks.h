// The checks, in the order in which they are shown.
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
using Examination = Checks(const Options&, const Environment&);

Examination CheckPython, CheckDriver, CheckGpus, CheckLibraries, CheckRanks, CheckCores, CheckSharedMemory;
Examination CheckHooks, RunProbes;

}  // namespace stallwatch::doctor
