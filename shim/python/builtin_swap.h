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

// Null unless it is a builtin.
MethodDefinition* DefinitionOf(const Object& builtin);

// Stores what it was in `original`.
bool SwapDefinition(MethodDefinition& definition, BuiltinFunction* replacement, BuiltinFunction*& original);

// Swaps `owner.name`. With `required_flags`, only if it has that calling convention.
bool SwapBuiltin(const Object& owner, const char* name, BuiltinFunction* replacement,
                 BuiltinFunction*& original, int required_flags = 0);

}  // namespace stallwatch::shim
