#include "collector/knowledge/gpu_peaks.h"

#include <algorithm>
#include <array>

#include "collector/knowledge/tensor_types.h"

namespace stallwatch {
namespace {

// The index is an Arithmetic, and the unit TFLOP/s. A 0 stands for one that has no fast hardware.
using PeakRates = std::array<double, static_cast<size_t>(Arithmetic::kOther) + 1>;

struct GpuModel {
  // This is the end of the name that CUDA gives, so that a laptop's or a "Ti" model is not taken for another.
  std::string_view name;
  PeakRates teraflops;
  double gigabytes_per_s;
};

// Makers often quote twice these figures, which hold only for sparse weights. GeForce cards are listed with
// float32 sums, which PyTorch uses, and which halve their rate in 16 bits.
constexpr PeakRates kH100Rates = {67, 67, 495, 989, 989, 1979};
constexpr PeakRates kH100NvlRates = {60, 60, 418, 835, 835, 1671};
constexpr PeakRates kA100Rates = {19.5, 19.5, 156, 312, 312};
constexpr PeakRates kV100Rates = {7.8, 15.7, 0, 125};
constexpr PeakRates kV100PcieRates = {7, 14, 0, 112};

constexpr GpuModel kGpuModels[] = {
    {" B200", {37, 75, 1100, 2250, 2250, 4500}, 7700},
    {" H200", kH100Rates, 4800},
    {"H200 NVL", kH100NvlRates, 4800},
    {"H100 80GB HBM3", kH100Rates, 3350},
    {"H100 NVL", kH100NvlRates, 3900},
    {"H100 PCIe", {51, 51, 378, 756, 756, 1513}, 2000},
    {"A100-SXM4-40GB", kA100Rates, 1555},
    {"A100-PCIE-40GB", kA100Rates, 1555},
    {"A100-SXM4-80GB", kA100Rates, 2039},
    {"A100 80GB PCIe", kA100Rates, 1935},
    {"NVIDIA A30", {10.3, 10.3, 82, 165, 165}, 933},
    {"NVIDIA A40", {0, 37.4, 74.8, 149.7, 149.7}, 696},
    {"NVIDIA A10", {0, 31.2, 62.5, 125, 125}, 600},
    {"NVIDIA L4", {0, 30.3, 60, 121, 121, 242}, 300},
    {"NVIDIA L40", {0, 90.5, 90.5, 181, 181, 362}, 864},
    {"NVIDIA L40S", {0, 91.6, 183, 362, 362, 733}, 864},
    {"RTX A6000", {0, 38.7, 77.4, 154.8, 154.8}, 768},
    {"GeForce RTX 3090", {0, 35.6, 35.6, 71, 71}, 936},
    {"GeForce RTX 4090", {0, 82.6, 82.6, 165.2, 165.2, 330.3}, 1008},
    {"GeForce RTX 5090", {0, 104.8, 104.8, 209.5, 209.5, 419}, 1792},
    {"V100-SXM2-16GB", kV100Rates, 900},
    {"V100-SXM2-32GB", kV100Rates, 900},
    {"V100-PCIE-16GB", kV100PcieRates, 900},
    {"V100-PCIE-32GB", kV100PcieRates, 900},
    {"Tesla T4", {0, 8.1, 0, 65}, 320},
    {"Instinct MI300X", {163.4, 163.4, 653.7, 1307.4, 1307.4, 2614.9}, 5300},
    {"Instinct MI210", {45.3, 45.3, 0, 181, 181}, 1638},
};

const GpuModel* FindGpuModel(const pb::GpuDevice& gpu) {
  const auto* const found = std::ranges::find_if(
      kGpuModels, [&](const GpuModel& model) { return gpu.name().ends_with(model.name); });
  return found != std::end(kGpuModels) ? found : nullptr;
}

// These are multiples of float32's rate. Capability 7.5 also has cards without tensor cores.
PeakRates LeastFactorsOf(uint32_t capability) {
  if (capability == 80 || capability == 90 || capability / 10 == 10) return {0, 1, 7, 14, 14};
  if (capability > 80) return {0, 1, 1, 2, 2};
  return {0, 1, 0, capability == 70 ? 8.0 : 0.0};
}

}  // namespace

std::string_view ArithmeticName(Arithmetic arithmetic) {
  constexpr std::string_view kNames[] = {"float64",  "float32", "TF32",        "float16",
                                         "bfloat16", "float8",  "another type"};
  return kNames[static_cast<size_t>(arithmetic)];
}

Arithmetic ArithmeticOf(uint32_t type, bool uses_tf32) {
  if (type == kFloat32Type) return uses_tf32 ? Arithmetic::kTf32 : Arithmetic::kFloat32;
  if (type == kFloat64Type) return Arithmetic::kFloat64;
  if (IsHalfType(type)) return type == kFloat16Type ? Arithmetic::kFloat16 : Arithmetic::kBfloat16;
  return TypeName(type) == "float8" ? Arithmetic::kFloat8 : Arithmetic::kOther;
}

std::optional<double> PeakFlopsPerSecond(const pb::GpuDevice& gpu, Arithmetic arithmetic) {
  const GpuModel* const model = FindGpuModel(gpu);
  const double teraflops = model != nullptr ? model->teraflops[static_cast<size_t>(arithmetic)] : 0;
  return teraflops > 0 ? std::optional(teraflops * 1e12) : std::nullopt;
}

std::optional<double> PeakBytesPerSecond(const pb::GpuDevice& gpu) {
  const GpuModel* const model = FindGpuModel(gpu);
  return model != nullptr ? std::optional(model->gigabytes_per_s * 1e9) : std::nullopt;
}

double FactorOverFloat32(const pb::GpuDevice& gpu, Arithmetic arithmetic) {
  const GpuModel* const model = FindGpuModel(gpu);
  const PeakRates rates = model != nullptr ? model->teraflops : LeastFactorsOf(gpu.capability());
  return rates[static_cast<size_t>(arithmetic)] / rates[static_cast<size_t>(Arithmetic::kFloat32)];
}

}  // namespace stallwatch
