#include "collector/base/thresholds.h"

#include <cmath>

namespace stallwatch {

Thresholds Thresholds::FromRecord(const pb::Thresholds& record) {
  Thresholds thresholds;
  const auto take = [](double value, double& threshold) {
    if (value > 0 && std::isfinite(value)) threshold = value;
  };
  take(record.stuck_s(), thresholds.stuck_s);
  take(record.warning_share(), thresholds.warning_share);
  take(record.slow_step_s(), thresholds.slow_step_s);
  take(record.slow_step_factor(), thresholds.slow_step_factor);
  take(record.backward_factor(), thresholds.backward_factor);
  take(record.memory_growth_mib(), thresholds.memory_growth_mib);
  thresholds.ignored.assign(record.ignored().begin(), record.ignored().end());
  return thresholds;
}

pb::Thresholds Thresholds::ToRecord() const {
  pb::Thresholds record;
  record.set_stuck_s(stuck_s);
  record.set_warning_share(warning_share);
  record.set_slow_step_s(slow_step_s);
  record.set_slow_step_factor(slow_step_factor);
  record.set_backward_factor(backward_factor);
  record.set_memory_growth_mib(memory_growth_mib);
  for (const std::string& id : ignored) record.add_ignored(id);
  return record;
}

}  // namespace stallwatch
