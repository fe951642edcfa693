// Runs the CUDA probes, and points out the figures that will hold a job back.
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <map>

#include "tools/stallwatch/doctor/checks.h"
#include "tools/stallwatch/doctor/subprocess.h"

namespace stallwatch::doctor {
namespace {

using enum Verdict;

// A launch usually takes 2 to 6 us.
constexpr double kSlowLaunchSeconds = 20e-6;
// Eight lanes of PCIe 3 give 6 GB/s.
constexpr double kSlowLinkBytesPerSecond = 4e9;
// Cards of one model differ by a few percent.
constexpr double kShareOfFastestTwin = 0.75;
// Starting CUDA does not count against the time for measuring.
constexpr double kStartSecondsForGpu = 5;

struct Figures {
  double operator[](const std::string& probe) const { return values.contains(probe) ? values.at(probe) : 0; }

  std::map<std::string, double> values;
  int peer = 0;
  bool direct = false;
  std::string error;
};

std::map<size_t, Figures> ReadFigures(const Outcome& outcome) {
  std::map<size_t, Figures> by_device;
  for (const nlohmann::json& line : outcome.Objects()) {
    Figures& figures = by_device[static_cast<size_t>(std::clamp(NumberOf(line, "device"), 0.0, 1024.0))];
    figures.values[TextOf(line, "probe")] = NumberOf(line, "value");
    figures.error = TextOf(line, "error");
    if (!line.contains("peer")) continue;
    figures.peer = static_cast<int>(NumberOf(line, "peer"));
    figures.direct = line.value("direct", nlohmann::json()) == true;
  }
  return by_device;
}

void AddChecks(Checks& checks, size_t device, const Figures& figures, double fastest_twin_flops) {
  const auto add = [&](const std::string& facts, bool is_slow, const char* help) {
    checks.push_back({is_slow ? kWarning : kOk, "probe", absl::StrFormat("cuda:%d %s", device, facts),
                      is_slow ? help : ""});
  };
  if (figures["round_trip_s"] > 0) {
    add(absl::StrFormat("launches in %.1f us, and answers in %.1f us", figures["launch_s"] * 1e6,
                        figures["round_trip_s"] * 1e6),
        figures["launch_s"] > kSlowLaunchSeconds,
        "small models will wait for the host: unset CUDA_LAUNCH_BLOCKING, and look for a profiler or a busy "
        "CPU");
  }
  if (figures["pageable_bytes_per_s"] > 0) {
    add(absl::StrFormat("takes %.1f GB/s from pinned memory, and %.1f GB/s from pageable",
                        figures["pinned_bytes_per_s"] / 1e9, figures["pageable_bytes_per_s"] / 1e9),
        figures["pinned_bytes_per_s"] < kSlowLinkBytesPerSecond,
        "its PCIe link is narrow or old: see the link's width and generation in `nvidia-smi -q`");
  }
  std::vector<std::string> rates;
  for (const std::string dtype : {"fp64", "fp32", "tf32", "fp16", "bf16"}) {
    if (const double flops = figures[dtype + "_flops"]; flops > 0) {
      rates.push_back(absl::StrFormat("%s %.*f", dtype, flops < 1e13 ? 1 : 0, flops / 1e12));
    }
  }
  if (!rates.empty()) {
    add("computes, in TFLOP/s: " + absl::StrJoin(rates, ", "),
        figures["fp32_flops"] > 0 && figures["fp32_flops"] < kShareOfFastestTwin * fastest_twin_flops,
        "a GPU of the same model is faster, and ranks wait for the slowest: look for heat, a power cap or a "
        "tenant");
  }
  if (const double rate = figures["peer_bytes_per_s"]; rate > 0) {
    add(absl::StrFormat("sends %.1f GB/s to cuda:%d, %s", rate / 1e9, figures.peer,
                        figures.direct ? "directly" : "through the host"),
        rate < kSlowLinkBytesPerSecond,
        "gradients will be slow to reduce: see `nvidia-smi topo -m`, and the IOMMU's and ACS's settings");
  }
  if (!figures.error.empty()) {
    checks.push_back({kError, "probe", absl::StrFormat("cuda:%d failed: %s", device, figures.error)});
  }
}

}  // namespace

Checks RunProbes(const Options& options, const Environment& environment) {
  const auto skip = [](const std::string& reason) {
    return Checks{{kSkipped, "probe", "launch latency, bandwidth and arithmetic rate: " + reason}};
  };
  std::error_code error;
  if (!environment.has_hardware || environment.gpus_hidden) return skip("there is no GPU");
  if (options.probe_seconds <= 0) return skip("no time was given for them");
  if (!std::filesystem::exists(options.probe, error)) return skip("stallwatch was built without nvcc");

  const size_t gpus = std::max({environment.gpus.size(), environment.driver_gpus.size(), size_t{1}});
  const Outcome outcome = RunProgram({options.probe, absl::StrFormat("%f", options.probe_seconds)},
                                     options.probe_seconds + kStartSecondsForGpu * gpus);
  const std::map<size_t, Figures> by_device = ReadFigures(outcome);
  // Its CUDA may be newer than the driver, which is no fault of the machine's.
  if (by_device.empty() && outcome.errors.find("does not start") != std::string::npos) {
    return skip("the program " + outcome.failure);
  }
  const auto model = [&](size_t device) {
    return device < environment.gpus.size() ? environment.gpus[device].name : "";
  };
  Checks checks;
  for (const auto& [device, figures] : by_device) {
    double fastest_twin_flops = 0;
    for (const auto& [other, theirs] : by_device) {
      if (model(other).empty() || model(other) != model(device)) continue;
      fastest_twin_flops = std::max(fastest_twin_flops, theirs["fp32_flops"]);
    }
    AddChecks(checks, device, figures, fastest_twin_flops);
  }
  if (!outcome.failure.empty()) {
    checks.push_back({kError, "probe", "the probes' program " + outcome.failure,
                      "if the GPUs are idle and this recurs, see `dmesg` for Xid errors; a hang between two "
                      "GPUs points to the IOMMU or ACS"});
  }
  return checks;
}

}  // namespace stallwatch::doctor
