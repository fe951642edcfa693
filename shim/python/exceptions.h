#pragma once

#include "shim/python/api.h"

namespace stallwatch::shim {

// Takes the arguments of the audit event `sys.excepthook`. Runs none of the job's code.
void RecordUncaughtException(PyObject* arguments);

}  // namespace stallwatch::shim
