#include "shim/hooks/torch/tensor_view.h"

#include <algorithm>

#include "shim/core/real_symbol.h"
#include "shim/core/thread.h"
#include "shim/hooks/torch/tensors.h"

namespace stallwatch::shim {
namespace {

// These are words of a TensorImpl, counted from the number of dimensions. Up to five sizes and five strides
// follow that in place. With more, the first size's place has a pointer to them all.
constexpr int64_t kInlineDimensions = 5;
constexpr size_t kSizesWord = 1;
constexpr size_t kStridesWord = kSizesWord + kInlineDimensions;
constexpr size_t kStorageOffsetWord = kStridesWord + kInlineDimensions;
constexpr size_t kElementsWord = kStorageOffsetWord + 1;
constexpr size_t kTypeAndDeviceWord = kElementsWord + 1;
constexpr size_t kLastWordOfDimensions = 10;
constexpr int64_t kMaxDimensions = 64;
// A StorageImpl begins with a pointer to its bytes, its deleter and its device. Its size follows.
constexpr size_t kStorageSizeWord = 4;

constinit const void* undefined_tensor = nullptr;
constinit size_t dimensions_word = 0;
// This is the word of a Python tensor that points to its TensorImpl. The GIL guards it.
constinit size_t impl_word = 0;

// The undefined tensor has one dimension of size 0 and stride 1, no device, and a type after all usual ones.
bool LooksUndefined(const int64_t* members) {
  constexpr uint16_t kFirstUnusualType = 16;
  constexpr uint16_t kMaxTypes = 128;
  const auto type = static_cast<uint16_t>(members[kTypeAndDeviceWord]);
  return members[0] == 1 && members[kSizesWord] == 0 && members[kStridesWord] == 1 &&
         members[kStorageOffsetWord] == 0 && members[kElementsWord] == 0 && type >= kFirstUnusualType &&
         type < kMaxTypes;
}

void FindImplWord(const Object& tensor) {
  static constinit TensorMember cdata("_cdata");
  if (!IsPlainTensor(tensor)) return;
  const int64_t impl = cdata.Of(tensor).Integer();
  for (const size_t word : {3, 2}) {
    if (impl != 0 && reinterpret_cast<const int64_t*>(tensor.get())[word] == impl) impl_word = word;
  }
}

}  // namespace

bool FindTensorLayout() {
  undefined_tensor = FindRealSymbol("_ZN3c1019UndefinedTensorImpl10_singletonE");
  if (undefined_tensor == nullptr) return false;
  for (size_t word = 1; word <= kLastWordOfDimensions && dimensions_word == 0; ++word) {
    if (LooksUndefined(static_cast<const int64_t*>(undefined_tensor) + word)) dimensions_word = word;
  }
  return dimensions_word != 0;
}

// The two counts of references share a word in later releases. Before that the weak one has its own, where it
// is at least 1 while the object lives. A first member is a pointer, and so never that small.
const uint64_t* MembersOfCounted(const void* object) {
  constexpr uint64_t kLowestAddress = 4096;
  const auto* const words = static_cast<const uint64_t*>(object);
  return words + (words[2] != 0 && words[2] < kLowestAddress ? 3 : 2);
}

std::optional<TensorView> TensorView::OfImpl(const void* impl) {
  if (dimensions_word == 0 || impl == nullptr || impl == undefined_tensor) return std::nullopt;
  TensorView view;
  view.impl_ = impl;
  view.members_ = static_cast<const int64_t*>(impl) + dimensions_word;
  const int64_t dimensions = view.members_[0];
  if (dimensions < 0 || dimensions > kMaxDimensions) return std::nullopt;
  const int64_t* sizes = view.members_ + kSizesWord;
  const int64_t* strides = view.members_ + kStridesWord;
  if (dimensions > kInlineDimensions) {
    sizes = reinterpret_cast<const int64_t*>(view.members_[kSizesWord]);
    strides = sizes + dimensions;
  }
  view.sizes_ = {sizes, static_cast<size_t>(dimensions)};
  view.strides_ = {strides, static_cast<size_t>(dimensions)};
  uint64_t product = 1;
  for (const int64_t size : view.sizes_) product *= size;
  if (product != static_cast<uint64_t>(view.elements())) return std::nullopt;
  return view;
}

std::optional<TensorView> TensorView::OfObject(const Object& object) {
  static constinit LastingAttribute tensor_class("torch", "Tensor");
  if (!object || tensor_class.get() == nullptr) return std::nullopt;
  if (py.PyType_IsSubtype(object.get()->type, tensor_class.get()) == 0) return std::nullopt;
  if (impl_word == 0) FindImplWord(object);
  if (impl_word == 0) return std::nullopt;
  return OfImpl(reinterpret_cast<const void* const*>(object.get())[impl_word]);
}

int64_t TensorView::elements() const { return members_[kElementsWord]; }

uint8_t TensorView::type() const { return static_cast<uint8_t>(members_[kTypeAndDeviceWord]); }

// An optional device follows the two bytes of the type. The CPU is type 0 with index -1, and the flag of the
// optional comes before these two bytes in old releases and after them in new ones.
bool TensorView::IsOnHost() const {
  constexpr uint16_t kCpu = 0xFF00;
  const auto word = static_cast<uint64_t>(members_[kTypeAndDeviceWord]);
  return static_cast<uint16_t>(word >> 16) == kCpu || static_cast<uint16_t>(word >> 24) == kCpu;
}

const void* TensorView::Storage() const { return reinterpret_cast<const void*>(*MembersOfCounted(impl_)); }

uint64_t TensorView::AddressOfElements(size_t element_size) const {
  const KeptErrno kept;
  uint64_t storage[3 + kStorageSizeWord + 1];
  if (!CheckedMemory().Read(reinterpret_cast<uint64_t>(Storage()), storage, sizeof(storage))) return 0;
  const uint64_t* const members = MembersOfCounted(storage);
  const uint64_t first = members_[kStorageOffsetWord];
  uint64_t last = first;
  for (size_t index = 0; index < sizes_.size(); ++index) last += (sizes_[index] - 1) * strides_[index];
  const bool is_whole = members[0] != 0 && elements() > 0 && last < members[kStorageSizeWord] / element_size;
  return is_whole ? members[0] + first * element_size : 0;
}

uint64_t TensorView::AddressOfStorage() const {
  const KeptErrno kept;
  uint64_t storage[3 + 1];
  const bool is_read = CheckedMemory().Read(reinterpret_cast<uint64_t>(Storage()), storage, sizeof(storage));
  return is_read ? *MembersOfCounted(storage) : 0;
}

ArgumentRecord TensorView::Describe() const {
  ArgumentRecord record{};
  record.is_tensor = true;
  record.type = type();
  record.on_host = IsOnHost();
  record.is_sparse = Storage() == nullptr;
  // Where there are too many dimensions, the leading ones are merged.
  const std::span<const int64_t> kept = sizes_.last(std::min(sizes_.size(), ArgumentRecord::kMaxSizes));
  std::ranges::copy(kept, record.sizes);
  for (const int64_t size : sizes_.first(sizes_.size() - kept.size())) record.sizes[0] *= size;
  record.size_count = kept.size();
  return record;
}

}  // namespace stallwatch::shim
