// Reads a tensor's shape and type straight from its c10::TensorImpl, without the GIL.
//
// PyTorch's own accessors will not do. For a subclass they run the job's Python, and for a nested tensor they
// throw. The members that are read here have kept their order since PyTorch 1.13, but not their offset. That
// is found in the one TensorImpl whose content is known, and each read is checked against the number of
// elements that the tensor also keeps.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "shim/events/work_records.h"
#include "shim/python/api.h"

namespace stallwatch::shim {

// Returns false if this PyTorch's tensors cannot be read.
bool FindTensorLayout();

// Returns the first member of a living object that derives from c10::intrusive_ptr_target.
const uint64_t* MembersOfCounted(const void* object);

class TensorView {
 public:
  // `impl` must stay alive. Returns nothing for an undefined tensor, and for one without a plain shape.
  static std::optional<TensorView> OfImpl(const void* impl);
  // Returns nothing for an object that is no tensor, too. Needs the GIL.
  static std::optional<TensorView> OfObject(const Object& object);

  const void* impl() const { return impl_; }
  std::span<const int64_t> sizes() const { return sizes_; }
  std::span<const int64_t> strides() const { return strides_; }
  int64_t elements() const;
  uint8_t type() const;
  bool IsOnHost() const;
  // Returns the address of the first element, or 0 if the storage does not hold them all.
  uint64_t AddressOfElements(size_t element_size) const;

  // Returns the address of the block that holds the elements, or 0.
  uint64_t AddressOfStorage() const;

  ArgumentRecord Describe() const;

 private:
  const void* Storage() const;

  const void* impl_ = nullptr;
  const int64_t* members_ = nullptr;
  std::span<const int64_t> sizes_;
  std::span<const int64_t> strides_;
};

}  // namespace stallwatch::shim
