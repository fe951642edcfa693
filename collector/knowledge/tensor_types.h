// Knows PyTorch's types of elements by their ScalarType numbers, which it never changes.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "proto/work.pb.h"

namespace stallwatch {

inline constexpr uint32_t kFloat16Type = 5;
inline constexpr uint32_t kFloat32Type = 6;
inline constexpr uint32_t kFloat64Type = 7;
inline constexpr uint32_t kBfloat16Type = 15;

std::string_view TypeName(uint32_t type);  // "bfloat16"
// Returns 1 for a type that is unknown, since all of the later ones are that small.
uint32_t TypeBytes(uint32_t type);
bool IsHalfType(uint32_t type);
bool IsIntegerType(uint32_t type);
// Takes a name as the profiler writes it, such as "c10::BFloat16".
std::optional<uint32_t> TypeOfProfilerName(std::string_view name);

// Returns the size of a dimension, counted from the end if `index` is negative, or 0 if there is none.
double SizeOf(const pb::Argument& tensor, int index);
// Returns 0 for anything but a tensor or a list of them.
double ElementsOf(const pb::Argument& tensor);
// Returns text such as "int64[16, 1024]".
std::string DescribeTensor(const pb::Argument& tensor);

}  // namespace stallwatch
