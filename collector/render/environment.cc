#include "collector/render/environment.h"

#include <absl/container/btree_set.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <absl/time/time.h>

#include <algorithm>

#include "collector/base/text.h"

namespace stallwatch {
namespace {

std::string DescribeGpu(const pb::GpuDevice& gpu) {
  std::string text = gpu.name();
  if (gpu.memory_mib() > 0) text += ", " + FormatMib(gpu.memory_mib());
  if (gpu.capability() > 0) absl::StrAppendFormat(&text, ", sm_%d", gpu.capability());
  return gpu.driver().empty() ? text : text + ", driver " + gpu.driver();
}

// A job imports dozens of packages. These are the ones whose release most often decides its speed.
std::string DescribeLibraries(const pb::Libraries& libraries) {
  constexpr std::string_view kNotable[] = {"accelerate",  "bitsandbytes",      "datasets",  "deepspeed",
                                           "diffusers",   "flash_attn",        "lightning", "numpy",
                                           "peft",        "pytorch_lightning", "timm",      "torch_geometric",
                                           "torchvision", "transformers",      "triton",    "trl",
                                           "xformers"};
  absl::btree_set<std::string> notable;
  for (const pb::Libraries::Library& library : libraries.libraries()) {
    if (std::ranges::count(kNotable, library.name()) > 0)
      notable.insert(library.name() + " " + library.version());
  }
  return absl::StrJoin(notable, ", ");
}

}  // namespace

std::vector<std::pair<std::string, std::string>> Environment(const RunData& run) {
  const pb::Run& start = run.timeline().run();
  std::vector<std::pair<std::string, std::string>> facts;
  const auto add = [&](const char* name, const std::string& value) {
    if (!value.empty()) facts.emplace_back(name, value);
  };
  add("recorded by", run.timeline().source().name());
  // Some profilers count time from the machine's boot, which would give a date in 1970.
  constexpr int64_t kYear2001 = 1'000'000'000;
  if (start.unix_time_s() > kYear2001) {
    add("started", absl::FormatTime("%Y-%m-%d %H:%M UTC", absl::FromUnixSeconds(start.unix_time_s()),
                                    absl::UTCTimeZone()));
  }
  add("host", start.host());
  const Rank* rank = run.focus();
  if (rank == nullptr) return facts;
  add("Python", rank->versions.python());
  add("PyTorch", rank->versions.torch());
  add("libraries", DescribeLibraries(rank->libraries));
  if (run.timeline().source().sees_every_launch()) add("device", rank->UsesGpu() ? "cuda" : "cpu");
  absl::btree_set<std::string> gpus;
  for (const Rank* each : run.ranks()) {
    if (each->Device() != nullptr) gpus.insert(DescribeGpu(*each->Device()));
  }
  if (gpus.empty()) {
    for (const pb::GpuDevice& gpu : run.timeline().machine_gpus())
      gpus.insert(DescribeGpu(gpu) + " (not used)");
  }
  add("GPU", absl::StrJoin(gpus, "; "));
  if (rank->info.machine_cores() > 0)
    add("cores", absl::StrFormat("%g of %d", rank->info.cores(), rank->info.machine_cores()));
  if (rank->status.torch_threads() > 0) add("torch threads", FormatCount(rank->status.torch_threads()));
  if (rank->loader) add("loader workers", FormatCount(rank->loader->workers()));
  if (rank->info.world_size() > 1) add("world size", FormatCount(rank->info.world_size()));
  return facts;
}

}  // namespace stallwatch
