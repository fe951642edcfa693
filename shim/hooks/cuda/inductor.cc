#include "shim/hooks/cuda/inductor.h"

#include <cstddef>

#include "shim/hooks/cuda/launch_table.h"
#include "shim/python/builtin_swap.h"

namespace stallwatch::shim {
namespace {

// Mirrors two fields of PyTypeObject, whose places cannot change.
struct CallableType {
  void* first_slots[7];
  int64_t call_offset;  // An instance holds the function that calls it at this offset.
  void* middle_slots[31];
  BuiltinFunction* make_instance;
};
static_assert(offsetof(CallableType, call_offset) == 56 && offsetof(CallableType, make_instance) == 312);

constinit BuiltinFunction* real_static_launch = nullptr;
constinit BuiltinFunction* real_fast_launch = nullptr;
constinit BuiltinFunction* real_make_fast_launcher = nullptr;

constexpr char kInductorKernel[] = "a kernel of torch.compile";

template <BuiltinFunction** real>
PyObject* LaunchCompiled(void* a, void* b, void* c, void* d) {
  PyObject* result = nullptr;
  CountLaunch(Launchable::Call(kInductorKernel, reinterpret_cast<void*>(*real)), [&] {
    result = (*real)(a, b, c, d);
    return result != nullptr;
  });
  return result;
}

PyObject* MakeFastLauncher(void* type, void* arguments, void* keywords, void* unused) {
  PyObject* const launcher = real_make_fast_launcher(type, arguments, keywords, unused);
  if (launcher == nullptr || launcher->type != type) return launcher;
  char* const place = reinterpret_cast<char*>(launcher) + static_cast<CallableType*>(type)->call_offset;
  auto& call = *reinterpret_cast<BuiltinFunction**>(place);
  if (real_fast_launch == nullptr) real_fast_launch = call;
  if (call != nullptr && call == real_fast_launch) call = LaunchCompiled<&real_fast_launch>;
  return launcher;
}

}  // namespace

void HookInductorLaunchers() {
  const Object core = Object::Module("torch._C");
  SwapBuiltin(core.Attribute("_StaticCudaLauncher"), "_launch_kernel", LaunchCompiled<&real_static_launch>,
              real_static_launch);

  // Newer releases make an object for each kernel, and call that.
  const Object fast = core.Attribute("_FastCudaLauncher");
  if (!fast.HasType(py.PyType_Type)) return;
  auto& type = *reinterpret_cast<CallableType*>(fast.get());
  if (type.call_offset > 0 && type.make_instance != nullptr)
    real_make_fast_launcher = std::exchange(type.make_instance, MakeFastLauncher);
}

}  // namespace stallwatch::shim
