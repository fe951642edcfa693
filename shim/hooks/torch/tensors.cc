#include "shim/hooks/torch/tensors.h"

#include "shim/core/thread.h"

namespace stallwatch::shim {
namespace {

// A part of PyTorch that a job on a GPU needs in every step, and that is therefore looked up only once.
struct LastingMember {
  PyObject* get() {
    if (found == nullptr) found = Object::Module(module).Attribute(name).Release();
    return found;
  }

  const char* module;
  const char* name;
  PyObject* found = nullptr;
};

int64_t StorageBytes(const Object& tensor) {
  Object storage = tensor.Call("untyped_storage");
  if (!storage) storage = tensor.Call("_storage");  // its name before PyTorch 2.0
  return storage.Call("nbytes").Integer();
}

}  // namespace

Object TensorBaseType() {
  Object type = Object::Module("torch._C").Attribute("TensorBase");
  if (!type) type = Object::Module("torch._C").Attribute("_TensorBase");  // its name before PyTorch 2.2
  return type;
}

bool IsPlainTensor(const Object& tensor) {
  static constinit LastingMember tensor_class{"torch", "Tensor"};
  static constinit LastingMember parameter_class{"torch.nn", "Parameter"};
  static constinit LastingMember has_torch_function{"torch._C", "_has_torch_function_unary"};
  return (tensor.HasType(tensor_class.get()) || tensor.HasType(parameter_class.get())) &&
         Object::Borrow(has_torch_function.get()).CallWith(tensor.get()).IsFalse();
}

std::optional<HostElements> HostElements::Of(const Object& tensor) {
  const Object layout = tensor.Attribute("layout");
  const bool is_dense = layout && layout.get() == Object::Module("torch").Attribute("strided").get() &&
                        !tensor.Attribute("is_nested").IsTrue();
  if (!is_dense || !tensor.Attribute("is_cpu").IsTrue() || !tensor.Call("is_contiguous").IsTrue())
    return std::nullopt;
  const int64_t count = tensor.Call("numel").Integer();
  const int64_t size = tensor.Call("element_size").Integer();
  if (count < 1 || size < 1 || size > static_cast<int64_t>(sizeof(uint64_t))) return std::nullopt;
  if (tensor.Call("storage_offset").Integer() + count > StorageBytes(tensor) / size) return std::nullopt;
  HostElements elements;
  elements.address_ = tensor.Call("data_ptr").Integer();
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
