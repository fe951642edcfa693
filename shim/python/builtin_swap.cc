#include "shim/python/builtin_swap.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

#include "shim/core/real_symbol.h"

namespace stallwatch::shim {
namespace {

struct FunctionObject {
  PyObject header;
  MethodDefinition* definition;
};

struct MethodDescriptor {
  PyObject header;
  PyObject* type_name_and_qualified_name[3];
  MethodDefinition* definition;
};

// The page stays writable: it may also hold data that always was.
bool MakeWritable(void* address) {
  if (!FindSegment(address).read_only) return true;
  const auto page_size = static_cast<uintptr_t>(sysconf(_SC_PAGESIZE));
  void* page = reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(address) & ~(page_size - 1));
  return mprotect(page, page_size, PROT_READ | PROT_WRITE) == 0;
}

}  // namespace

MethodDefinition* DefinitionOf(const Object& object) {
  PyObject* const builtin = object.get();
  if (builtin == nullptr) return nullptr;
  if (builtin->type == py.PyCFunction_Type) return reinterpret_cast<FunctionObject*>(builtin)->definition;
  if (builtin->type == py.PyMethodDescr_Type) return reinterpret_cast<MethodDescriptor*>(builtin)->definition;
  return nullptr;
}

bool SwapDefinition(MethodDefinition& definition, BuiltinFunction* replacement, BuiltinFunction*& original) {
  if (!MakeWritable(static_cast<void*>(&definition.function))) return false;
  original = std::exchange(definition.function, replacement);
  return true;
}

bool SwapBuiltin(const Object& owner, const char* name, BuiltinFunction* replacement,
                 BuiltinFunction*& original, int required_flags) {
  const Object builtin = owner.Attribute(name);
  MethodDefinition* definition = DefinitionOf(builtin);
  if (definition == nullptr || std::strcmp(definition->name, name) != 0) return false;
  if (required_flags != 0 && definition->flags != required_flags) return false;
  return SwapDefinition(*definition, replacement, original);
}

}  // namespace stallwatch::shim
