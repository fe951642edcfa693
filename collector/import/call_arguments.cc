#include "collector/import/call_arguments.h"

#include <absl/strings/numbers.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "collector/base/numbers.h"
#include "collector/knowledge/tensor_types.h"

namespace stallwatch {
namespace {

constexpr size_t kMaxProfiledArguments = 16;

const nlohmann::json& ItemAt(const nlohmann::json& list, size_t index) {
  static const nlohmann::json nothing;
  return list.is_array() && index < list.size() ? list[index] : nothing;
}

std::string TextIn(const nlohmann::json& value) { return value.is_string() ? value.get<std::string>() : ""; }

// A tool that has saved the trace again may have written 64 as 64.0 or as "64".
std::optional<int64_t> WholeNumberIn(const nlohmann::json& value) {
  constexpr double kLargestExactNumber = 0x1p53;
  double number = NAN;
  if (value.is_number()) {
    number = value.get<double>();
  } else if (!absl::SimpleAtod(TextIn(value), &number)) {
    return std::nullopt;
  }
  if (number != std::trunc(number) || std::abs(number) > kLargestExactNumber) return std::nullopt;
  return static_cast<int64_t>(number);
}

void AddSizes(const nlohmann::json& sizes, pb::Argument& argument) {
  for (size_t index = 0; const std::optional<int64_t> size = WholeNumberIn(ItemAt(sizes, index)); ++index)
    argument.add_sizes(*size);
}

// The profiler gives no type for a list of tensors, and float32 is the most likely.
void AddTensorList(const nlohmann::json& shapes, pb::Argument& list) {
  double elements = 0;
  for (size_t index = 0; ItemAt(shapes, index).is_array(); ++index) {
    pb::Argument tensor;
    tensor.set_type(kFloat32Type);
    AddSizes(shapes[index], tensor);
    elements += ElementsOf(tensor);
    list.set_tensors(index + 1);
  }
  if (list.tensors() == 0) return;
  list.set_type(kFloat32Type);
  list.add_sizes(static_cast<int64_t>(ClampToU64(elements)));
}

// The value is written as in Python, such as "[1, 1]" or "False".
void AddNumbers(std::string value, pb::Argument& argument) {
  for (const auto& [word, digit] : {std::pair("True", "1"), std::pair("False", "0")}) {
    for (size_t place = value.find(word); place != std::string::npos; place = value.find(word))
      value.replace(place, std::string_view(word).size(), digit);
  }
  if (!value.starts_with('[')) value = "[" + value + "]";
  AddSizes(nlohmann::json::parse(value, nullptr, /*allow_exceptions=*/false), argument);
}

}  // namespace

void AddProfiledArguments(std::string_view text, pb::Work::Call& call) {
  const nlohmann::json lists = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  const nlohmann::json& shapes = ItemAt(lists, 0);
  for (size_t index = 0; index < kMaxProfiledArguments && ItemAt(shapes, index).is_array(); ++index) {
    pb::Argument& argument = *call.add_arguments();
    const std::string type_name = TextIn(ItemAt(ItemAt(lists, 1), index));
    if (const std::optional<uint32_t> type = TypeOfProfilerName(type_name)) {
      argument.set_type(*type);
      AddSizes(shapes[index], argument);
    } else if (type_name == "TensorList") {
      AddTensorList(shapes[index], argument);
    } else {
      AddNumbers(TextIn(ItemAt(ItemAt(lists, 2), index)), argument);
    }
  }
}

}  // namespace stallwatch
