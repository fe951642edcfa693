#include "shim/python/exceptions.h"

#include <algorithm>

#include "shim/core/host_records.h"
#include "shim/core/thread.h"
#include "shim/python/imports.h"
#include "shim/python/secrets.h"

namespace stallwatch::shim {
namespace {

constexpr int kMaxTracebackDepth = 64;

// The innermost entries of the traceback, which keeps them alive. The GIL guards these.
constinit PyObject* traceback_entries[kMaxTracebackDepth] = {};
constinit int traceback_depth = 0;

FrameText DescribeEntry(int from_innermost) {
  const Object entry =
      Object::Borrow(traceback_entries[(traceback_depth - 1 - from_innermost) % kMaxTracebackDepth]);
  const Object code = entry.Code();
  return {code.Attribute("co_filename").Text(), code.Attribute("co_name").Text(),
          static_cast<uint32_t>(entry.Attribute("tb_lineno").Integer())};
}

uint64_t WriteTraceback(const Recording& recording, Object entry) {
  constexpr uint64_t kId = 2;  // The ids of other stacks are odd.
  for (traceback_depth = 0; entry; entry = entry.Attribute("tb_next")) {
    traceback_entries[traceback_depth % kMaxTracebackDepth] = entry.get();
    ++traceback_depth;
  }
  if (traceback_depth == 0) return 0;
  const bool written =
      recording.Write().Stack(kId, std::min(traceback_depth, kMaxTracebackDepth), DescribeEntry);
  return written ? kId : 0;
}

// Returns the exception's message. `str(exception)` may run the job's own method, and an OSError has a number
// as its first argument.
Object FirstTextArgument(const Object& exception) {
  const Object arguments = exception.Attribute("args");
  for (int64_t index = 0;
       arguments && arguments.get()->type == py.PyTuple_Type && index < py.PyTuple_Size(arguments.get());
       ++index) {
    if (Object argument = Object::Borrow(py.PyTuple_GetItem(arguments.get(), index));
        !argument.Text().empty())
      return argument;
  }
  return {};
}

}  // namespace

void RecordUncaughtException(PyObject* arguments) {
  if (shared_process == nullptr || py.PyTuple_Size(arguments) < 4) return;
  const auto argument = [&](int index) { return Object::Borrow(py.PyTuple_GetItem(arguments, index)); };
  RecordFailedImports();
  const Object type = argument(1).Attribute("__name__");
  const Object message = FirstTextArgument(argument(2));
  if (const Recording recording; recording) {
    const uint64_t stack =
        argument(3).get() != py._Py_NoneStruct ? WriteTraceback(recording, argument(3)) : 0;
    char room[kLongestMaskedText];
    WriteException(recording.Write(), type.Text(), WithoutSecretsOrSettings(message.Text(), room), stack);
  }
  NoteUncaughtException();
}

}  // namespace stallwatch::shim
