// Looks at the job's tensors without running its code, an operator or a synchronisation. These need the GIL.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "shim/python/api.h"

namespace stallwatch::shim {

// The class in torch._C that has a tensor's builtins.
Object TensorBaseType();

// A getter of that class, or a method without arguments. Finding one by name costs more than calling it, so
// it is looked up only once.
class TensorMember {
 public:
  constexpr explicit TensorMember(const char* name) : name_(name) {}

  // The tensor must be plain. Returns null for None, and if this PyTorch has no such member.
  Object Of(const Object& tensor);

 private:
  const char* name_;
  PyObject* found_ = nullptr;
};

// Only a tensor that passes this may be asked anything. For a subclass, or under a function mode, each
// question would go to the job's own `__torch_function__`.
bool IsPlainTensor(const Object& tensor);

// The elements of a dense tensor in the host's memory.
class HostElements {
 public:
  // Returns nothing for a tensor that is on another device, sparse, meta, not contiguous or empty, or whose
  // storage has been freed or shrunk under it. `tensor` must be plain.
  static std::optional<HostElements> Of(const Object& tensor);

  int64_t count() const { return count_; }
  // Returns the bits of one element, or nothing if its page cannot be read, as when a mapped file has been
  // cut short.
  std::optional<uint64_t> At(int64_t index) const;

 private:
  uint64_t address_ = 0;
  int64_t count_ = 0;
  size_t element_size_ = 0;
};

}  // namespace stallwatch::shim
