// Writes the Work record of a profile that has ended, with the settings and libraries that explain its speed.
#pragma once

#include "shim/events/work_records.h"

namespace stallwatch::shim {

// `work` has what only the profile's owner knows, such as its length. Needs the GIL.
void ReportWork(WorkRecord work, uint64_t end_ns);

}  // namespace stallwatch::shim
