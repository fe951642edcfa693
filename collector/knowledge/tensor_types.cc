#include "collector/knowledge/tensor_types.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>

namespace stallwatch {
namespace {

// A damaged trace can hold any sizes, and products of a few such counts must stay finite.
constexpr double kMaxElements = 1e18;

struct TensorType {
  uint32_t number;
  std::string_view name;
  std::string_view profiler_name;
  uint32_t bytes;
};

constexpr TensorType kTensorTypes[] = {
    {0, "uint8", "unsigned char", 1},
    {1, "int8", "signed char", 1},
    {2, "int16", "short int", 2},
    {3, "int32", "int", 4},
    {4, "int64", "long int", 8},
    {4, "int64", "long", 8},
    {kFloat16Type, "float16", "c10::Half", 2},
    {kFloat32Type, "float32", "float", 4},
    {kFloat64Type, "float64", "double", 8},
    {8, "complex32", "c10::complex<c10::Half>", 4},
    {9, "complex64", "c10::complex<float>", 8},
    {10, "complex128", "c10::complex<double>", 16},
    {11, "bool", "bool", 1},
    {kBfloat16Type, "bfloat16", "c10::BFloat16", 2},
    {23, "float8", "c10::Float8_e5m2", 1},
    {24, "float8", "c10::Float8_e4m3fn", 1},
    {25, "float8", "c10::Float8_e5m2fnuz", 1},
    {26, "float8", "c10::Float8_e4m3fnuz", 1},
};

const TensorType& FindTensorType(uint32_t number) {
  static constexpr TensorType kUnknown{0, "other", "", 1};
  const auto* const found = std::ranges::find(kTensorTypes, number, &TensorType::number);
  return found != std::end(kTensorTypes) ? *found : kUnknown;
}

}  // namespace

std::string_view TypeName(uint32_t type) { return FindTensorType(type).name; }

uint32_t TypeBytes(uint32_t type) { return FindTensorType(type).bytes; }

bool IsHalfType(uint32_t type) { return type == kFloat16Type || type == kBfloat16Type; }

bool IsIntegerType(uint32_t type) { return type < kFloat16Type; }

std::optional<uint32_t> TypeOfProfilerName(std::string_view name) {
  const auto* const found = std::ranges::find(kTensorTypes, name, &TensorType::profiler_name);
  return found != std::end(kTensorTypes) ? std::optional(found->number) : std::nullopt;
}

double SizeOf(const pb::Argument& tensor, int index) {
  if (index < 0) index += tensor.sizes_size();
  return index >= 0 && index < tensor.sizes_size() ? std::max<double>(tensor.sizes(index), 0) : 0;
}

double ElementsOf(const pb::Argument& tensor) {
  double elements = tensor.has_type() ? 1 : 0;
  for (int index = 0; index < tensor.sizes_size(); ++index)
    elements = std::min(elements * SizeOf(tensor, index), kMaxElements);
  return elements;
}

std::string DescribeTensor(const pb::Argument& tensor) {
  const std::string type(TypeName(tensor.type()));
  if (tensor.tensors() > 0) return absl::StrCat(tensor.tensors(), " of ", type);
  return absl::StrCat(type, "[", absl::StrJoin(tensor.sizes(), ", "), "]");
}

}  // namespace stallwatch
