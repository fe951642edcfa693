// Replaces the C function behind a Python builtin. The object keeps its identity and gains no frame, so
// tracebacks and torch.compile see no change.
#pragma once

#include "shim/python/api.h"

namespace stallwatch::shim {

// Calling conventions differ between builtins and versions, but none has more than four word-sized arguments.
using BuiltinFunction = PyObject*(void*, void*, void*, void*);

struct MethodDefinition {
  static constexpr int kTuple = 0x1;
  static constexpr int kTupleAndKeywords = 0x3;
  static constexpr int kOneArgument = 0x8;

  const char* name;
  BuiltinFunction* function;
  int flags;
};

// Returns null unless the object is a builtin.
MethodDefinition* DefinitionOf(const Object& builtin);

// Stores the function that it replaces in `original`. Returns false if the definition cannot be written.
bool SwapDefinition(MethodDefinition& definition, BuiltinFunction* replacement, BuiltinFunction*& original);

// Swaps the builtin `owner.name`. If `required_flags` is given, the builtin must have that calling
// convention.
bool SwapBuiltin(const Object& owner, const char* name, BuiltinFunction* replacement,
                 BuiltinFunction*& original, int required_flags = 0);

}  // namespace stallwatch::shim
