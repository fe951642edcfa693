#include "shim/hooks/torch/operator_arguments.h"

#include <algorithm>
#include <atomic>

#include "shim/core/real_symbol.h"
#include "shim/hooks/torch/padded_rows.h"
#include "shim/hooks/torch/tensor_view.h"

namespace stallwatch::shim {
namespace {

// Mirrors c10::IValue. The numbers of the tags after these two differ between releases.
struct BoxedValue {
  static constexpr uint32_t kTensor = 1;
  static constexpr uint32_t kInteger = 5;

  const void* pointer() const { return reinterpret_cast<const void*>(payload); }
  // Of all that has a later tag, only a bool is so small.
  bool IsNumber() const { return tag == kInteger || (tag > kInteger && payload <= 1); }

  uint64_t payload;
  uint32_t tag;
};
static_assert(sizeof(BoxedValue) == 16);

struct ArgumentApi {
  size_t (*count)(const RecordFunction*) = nullptr;
  bool (*is_tensor_list)(const BoxedValue*) = nullptr;
  bool (*is_int_list)(const BoxedValue*) = nullptr;
  bool (*is_bool_list)(const BoxedValue*) = nullptr;
};

constinit ArgumentApi argument_api;
constinit bool has_argument_api = false;
constinit std::atomic<size_t> arguments_word{0};

// A RecordFunction holds its sequence number, a pointer to its arguments and their count in a row, at an
// offset that is private. Unused parts of it hold leftovers of earlier calls, so a match counts only if it is
// the only one.
size_t FindArgumentsWord(const RecordFunction& function) {
  const size_t count = argument_api.count(&function);
  if (count < 2) return 0;
  size_t found = 0;
  for (size_t word = 1; word + 1 < kWordsOfRecordFunction; ++word) {
    const uint64_t number = WordOf(function, word - 1);
    const uint64_t address = WordOf(function, word);
    const bool has_number = number == UINT64_MAX || number == torch.next_sequence_number();
    const bool has_pointer = address > UINT16_MAX && address % alignof(BoxedValue) == 0;
    if (!has_number || !has_pointer || WordOf(function, word + 1) != count) continue;
    if (found != 0) return 0;
    found = word;
  }
  return found;
}

std::span<const BoxedValue> ArgumentsOf(const RecordFunction& function) {
  if (!has_argument_api) return {};
  size_t word = arguments_word.load(std::memory_order_relaxed);
  if (word == 0) {
    word = FindArgumentsWord(function);
    if (word == 0) return {};
    arguments_word.store(word, std::memory_order_relaxed);
  }
  return {reinterpret_cast<const BoxedValue*>(WordOf(function, word)), WordOf(function, word + 1)};
}

// A list begins with a std::vector of its items.
std::span<const BoxedValue> ItemsOf(const BoxedValue& list) {
  const uint64_t* const vector = MembersOfCounted(list.pointer());
  return {reinterpret_cast<const BoxedValue*>(vector[0]), reinterpret_cast<const BoxedValue*>(vector[1])};
}

std::optional<TensorView> TensorIn(const BoxedValue& value) {
  return value.tag == BoxedValue::kTensor ? TensorView::OfImpl(value.pointer()) : std::nullopt;
}

ArgumentRecord DescribeTensorList(const BoxedValue& list) {
  ArgumentRecord record{};
  for (const BoxedValue& item : ItemsOf(list)) {
    const std::optional<TensorView> tensor = TensorIn(item);
    if (!tensor) continue;
    record.is_tensor = true;
    record.type = tensor->type();
    record.on_host = tensor->IsOnHost();
    record.size_count = 1;
    record.sizes[0] += tensor->elements();
    ++record.tensors;
  }
  return record;
}

ArgumentRecord DescribeNumbers(std::span<const BoxedValue> numbers) {
  ArgumentRecord record{};
  record.size_count = std::min(numbers.size(), ArgumentRecord::kMaxSizes);
  for (size_t index = 0; index < record.size_count; ++index)
    record.sizes[index] = static_cast<int64_t>(numbers[index].payload);
  return record;
}

ArgumentRecord DescribeArgument(const BoxedValue& value, bool with_numbers) {
  if (const std::optional<TensorView> tensor = TensorIn(value)) return tensor->Describe();
  if (value.IsNumber()) return with_numbers ? DescribeNumbers({&value, 1}) : ArgumentRecord{};
  if (argument_api.is_tensor_list(&value)) return DescribeTensorList(value);
  if (with_numbers && (argument_api.is_int_list(&value) || argument_api.is_bool_list(&value)))
    return DescribeNumbers(ItemsOf(value));
  return {};
}

}  // namespace

bool LoadArgumentApi() {
  has_argument_api = FindTensorLayout() &&
                     FindRealFunction("_ZNK2at14RecordFunction10num_inputsEv", argument_api.count) &&
                     FindRealFunction("_ZNK3c106IValue12isTensorListEv", argument_api.is_tensor_list) &&
                     FindRealFunction("_ZNK3c106IValue9isIntListEv", argument_api.is_int_list) &&
                     FindRealFunction("_ZNK3c106IValue10isBoolListEv", argument_api.is_bool_list);
  return has_argument_api;
}

bool HasFoundArguments() { return arguments_word.load(std::memory_order_relaxed) != 0; }

std::span<ArgumentRecord> DescribeArguments(const RecordFunction& function, bool with_numbers,
                                            std::span<ArgumentRecord, kMaxArguments> room) {
  const std::span<const BoxedValue> values = ArgumentsOf(function);
  size_t known = 0;
  for (size_t index = 0; index < std::min(values.size(), room.size()); ++index) {
    room[index] = DescribeArgument(values[index], with_numbers);
    if (room[index].is_tensor || room[index].size_count > 0) known = index + 1;
  }
  return room.first(known);
}

void MeasurePaddingOfArguments(const RecordFunction& function, std::span<ArgumentRecord> arguments) {
  const std::span<const BoxedValue> values = ArgumentsOf(function);
  for (size_t index = 0; index < arguments.size(); ++index) {
    if (const std::optional<TensorView> tensor = TensorIn(values[index]))
      MeasurePadding(*tensor, arguments[index]);
  }
}

}  // namespace stallwatch::shim
