// Knows how fast some GPUs can compute at best, by their makers' figures for dense matrices.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "proto/gpu.pb.h"

namespace stallwatch {

// The arithmetic that a product uses. TF32 is that of float32 tensors on tensor cores.
enum class Arithmetic { kFloat64, kFloat32, kTf32, kFloat16, kBfloat16, kFloat8, kOther };

std::string_view ArithmeticName(Arithmetic arithmetic);
Arithmetic ArithmeticOf(uint32_t type, bool uses_tf32);

// Each returns nothing for a GPU that is not in the table, which includes any part of one under MIG.
std::optional<double> PeakFlopsPerSecond(const pb::GpuDevice& gpu, Arithmetic arithmetic);
std::optional<double> PeakBytesPerSecond(const pb::GpuDevice& gpu);

// Returns how many times the peak of float32 that of `arithmetic` is, or 0 if the GPU lacks it. For a GPU
// that is not in the table, this is the least that any of its compute capability has.
double FactorOverFloat32(const pb::GpuDevice& gpu, Arithmetic arithmetic);

}  // namespace stallwatch
