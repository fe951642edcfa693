#include "collector/live/run_collector.h"

#include <cstdlib>

#include "collector/diagnose/catalog.h"
#include "collector/live/collector.h"

namespace stallwatch {

void RunCollector(const std::atomic<bool>& asked_to_end) {
  std::vector<std::string> problems;
  Settings settings = SettingsFromEnvironment(FindingIds(), problems);
  Collector collector(Descriptor(kListenerDescriptor), std::move(settings), std::move(problems));
  collector.Run(asked_to_end);
  // Other threads may be blocked for good, so no destructors must run.
  std::quick_exit(0);
}

}  // namespace stallwatch
