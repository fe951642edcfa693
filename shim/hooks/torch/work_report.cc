#include "shim/hooks/torch/work_report.h"

#include <algorithm>
#include <cstdio>

#include "shim/core/handlers.h"
#include "shim/core/thread.h"
#include "shim/hooks/torch/call_tree.h"
#include "shim/hooks/torch/module_tree.h"
#include "shim/hooks/torch/operator_arguments.h"
#include "shim/python/api.h"

namespace stallwatch::shim {
namespace {

// The GIL guards these.
constinit LibraryRecord imported_libraries[192] = {};
constinit size_t libraries_written = 0;
constinit bool has_told_of_arguments = false;

// The older getter warns, or throws, in releases that have the newer one.
bool AllowsTf32(const Object& core, const char* operation, const char* older_getter) {
  const Object getter = core.Attribute("_get_fp32_precision_getter");
  if (!getter) return core.Call(older_getter).IsTrue();
  const Object backend = Object::Own(py.PyUnicode_InternFromString("cuda"));
  return getter.CallWith(backend.get(), Object::Own(py.PyUnicode_InternFromString(operation)).get()).Text() ==
         "tf32";
}

// Returns the installed packages that have been imported, and that keep their version as plain text.
std::span<const LibraryRecord> FindLibraries() {
  size_t count = 0;
  PyObject* key = nullptr;
  PyObject* value = nullptr;
  int64_t position = 0;
  while (count < std::size(imported_libraries) &&
         py.PyDict_Next(py.PyImport_GetModuleDict(), &position, &key, &value) != 0) {
    const std::string_view name = TextOf(key);
    if (name.empty() || name.starts_with('_') || name.find('.') != std::string_view::npos) continue;
    const Object module = Object::Borrow(value);
    const Object version = module.Attribute("__version__");
    const Object file = module.Attribute("__file__");
    const bool is_standard = file.Text().find("/lib/python3.") != std::string_view::npos &&
                             file.Text().find("-packages/") == std::string_view::npos;
    if (version.Text().empty() || file.Text().empty() || is_standard) continue;
    LibraryRecord& library = imported_libraries[count++];
    std::snprintf(library.name, sizeof(library.name), "%s", name.data());
    std::snprintf(library.version, sizeof(library.version), "%s", version.Text().data());
  }
  return {imported_libraries, count};
}

void ResetWorkReport() {
  libraries_written = 0;
  has_told_of_arguments = false;
}
STALLWATCH_ADD_HANDLER(after_fork, ResetWorkReport)

}  // namespace

void ReportWork(WorkRecord work, uint64_t end_ns) {
  // The backward pass has failed, and asking Python anything would clear its exception.
  if (py.PyErr_Occurred() != nullptr) return;
  const Object core = Object::Module("torch._C");
  if (!core) return;
  work.allows_tf32 = AllowsTf32(core, "matmul", "_get_cublas_allow_tf32");
  work.cudnn_avoids_tf32 = !AllowsTf32(core, "conv", "_get_cudnn_allow_tf32");
  work.cudnn_disabled = core.Call("_get_cudnn_enabled").IsFalse();
  work.onednn_disabled = core.Call("_get_mkldnn_enabled").IsFalse();
  work.modules = ProfiledModules();
  work.batches = ProfiledBatches();
  AddCallTree(work);
  const std::span<const LibraryRecord> libraries = FindLibraries();
  const Recording recording;
  if (!recording) return;
  if (libraries.size() != libraries_written) WriteLibraries(recording.Write(end_ns), libraries);
  libraries_written = libraries.size();
  WriteWork(recording.Write(end_ns), work);
  const bool has_operators =
      std::ranges::count(work.calls, wire::WorkCallKind::kOperator, &WorkCallRecord::kind) > 1;
  if (HasFoundArguments() || !has_operators || has_told_of_arguments) return;
  has_told_of_arguments = true;
  recording.Write().BlindSpot(
      "this PyTorch's tensor shapes cannot be read, so a step's operations are not counted");
}

}  // namespace stallwatch::shim
