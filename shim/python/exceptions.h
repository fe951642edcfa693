// Records an exception that nothing has caught, with its traceback and its masked message.
#pragma once

#include "shim/python/api.h"

namespace stallwatch::shim {

// Takes the arguments of the audit event `sys.excepthook`. Runs none of the job's code.
void RecordUncaughtException(PyObject* arguments);

}  // namespace stallwatch::shim
