#include "shim/hooks/torch/tensors.h"

#include "shim/core/thread.h"

namespace stallwatch::shim {
namespace {

int64_t StorageBytes(const Object& tensor) {
  static constinit TensorMember untyped_storage("untyped_storage");
  Object storage = untyped_storage.Of(tensor);
  if (!storage) storage = tensor.Call("_storage");  // its name before PyTorch 2.0
  return storage.Call("nbytes").Integer();
}

bool IsDenseOnHost(const Object& tensor) {
  static constinit LastingAttribute strided("torch", "strided");
  static constinit TensorMember layout("layout");
  static constinit TensorMember is_nested("is_nested");
  static constinit TensorMember is_cpu("is_cpu");
  static constinit TensorMember is_contiguous("is_contiguous");
  return is_cpu.Of(tensor).IsTrue() && layout.Of(tensor).get() == strided.get() &&
         !is_nested.Of(tensor).IsTrue() && is_contiguous.Of(tensor).IsTrue();
}

}  // namespace

Object TensorBaseType() {
  Object type = Object::Module("torch._C").Attribute("TensorBase");
  if (!type) type = Object::Module("torch._C").Attribute("_TensorBase");  // its name before PyTorch 2.2
  return type;
}

Object TensorMember::Of(const Object& tensor) {
  if (found_ == nullptr) [[unlikely]] {
    found_ = TensorBaseType().Attribute(name_).Release();
  }
  return Object::Borrow(found_).ApplyTo(tensor);
}

bool IsPlainTensor(const Object& tensor) {
  static constinit LastingAttribute tensor_class("torch", "Tensor");
  static constinit LastingAttribute parameter_class("torch.nn", "Parameter");
  static constinit LastingAttribute has_torch_function("torch._C", "_has_torch_function_unary");
  return (tensor.HasType(tensor_class.get()) || tensor.HasType(parameter_class.get())) &&
         Object::Borrow(has_torch_function.get()).CallWith(tensor.get()).IsFalse();
}

std::optional<HostElements> HostElements::Of(const Object& tensor) {
  static constinit TensorMember numel("numel");
  static constinit TensorMember element_size("element_size");
  static constinit TensorMember storage_offset("storage_offset");
  static constinit TensorMember data_ptr("data_ptr");
  if (!IsDenseOnHost(tensor)) return std::nullopt;
  const int64_t count = numel.Of(tensor).Integer();
  const int64_t size = element_size.Of(tensor).Integer();
  if (count < 1 || size < 1 || size > static_cast<int64_t>(sizeof(uint64_t))) return std::nullopt;
  if (storage_offset.Of(tensor).Integer() + count > StorageBytes(tensor) / size) return std::nullopt;
  HostElements elements;
  elements.address_ = data_ptr.Of(tensor).Integer();
  elements.count_ = count;
  elements.element_size_ = size;
  return elements;
}

std::optional<uint64_t> HostElements::At(int64_t index) const {
  const KeptErrno kept;
  uint64_t bits = 0;
  if (!CheckedMemory().Read(address_ + index * element_size_, &bits, element_size_)) return std::nullopt;
  return bits;
}

}  // namespace stallwatch::shim
