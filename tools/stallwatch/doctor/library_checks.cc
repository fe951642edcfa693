// Checks that each library on Python's path has code for this machine's GPUs.
#include <absl/strings/match.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <filesystem>
#include <map>

#include "collector/knowledge/fat_binary.h"
#include "tools/stallwatch/doctor/checks.h"

namespace stallwatch::doctor {
namespace {

namespace fs = std::filesystem;
using enum Verdict;

// A folder on the path may be a project's, with a data set below it.
constexpr size_t kMaxEntriesInFolder = 500'000;

// Some wheels bring these in a folder of their own, and under a name with a hash in it.
bool IsOfNvidia(const std::string& name) {
  constexpr const char* kNames[] = {"libcublas",   "libcudnn",    "libcufft",    "libcurand",
                                    "libcusolver", "libcusparse", "libcutensor", "libnccl",
                                    "libnpp",      "libnvjpeg",   "libnvshmem",  "libnvinfer"};
  return std::ranges::any_of(kNames, [&](const char* each) { return name.starts_with(each); });
}

// Maps each library's real path to its path below the folder. NVIDIA's own libraries are left out, since they
// pick among their kernels as they run.
std::map<fs::path, fs::path> FindLibraries(const std::vector<std::string>& folders) {
  std::map<fs::path, fs::path> libraries;
  for (const fs::path folder : folders) {
    std::error_code error;
    fs::recursive_directory_iterator entry(folder, fs::directory_options::skip_permission_denied, error);
    for (size_t seen = 0; !error && entry != fs::end(entry) && seen < kMaxEntriesInFolder;
         entry.increment(error), ++seen) {
      const std::string name = entry->path().filename();
      // A `site-packages` below the standard library may be another environment's. The job's own is in
      // `folders`.
      if (name == "nvidia" || name == "site-packages" || name.starts_with('.'))
        entry.disable_recursion_pending();
      if (!name.ends_with(".so") && name.find(".so.") == std::string::npos) continue;
      if (IsOfNvidia(name)) continue;
      std::error_code ignored;
      libraries.try_emplace(fs::canonical(entry->path(), ignored), entry->path().lexically_relative(folder));
    }
  }
  return libraries;
}

Check Judge(const std::string& name, const FatBinary& binary, const std::set<int>& capabilities) {
  const std::string facts = absl::StrFormat("%s holds %s", name, DescribeCode(binary));
  const std::string rebuild =
      absl::StrFormat("rebuild it with TORCH_CUDA_ARCH_LIST=\"%s\", or install a build for this GPU",
                      TorchArchList(capabilities));
  Check check{kOk, "library", facts};
  for (const int capability : capabilities) {
    const Coverage coverage = CoverageOn(binary, capability);
    // PyTorch's own wheels have smaller libraries for newer GPUs alone, which it does not call on older ones.
    const bool is_optional = name.starts_with("torch/") && !absl::StrContains(name, "/libtorch_cuda.so") &&
                             !absl::StrContains(name, "/libtorch_cuda_cu.so");
    if (coverage.missing > 0 && is_optional) {
      check.message = absl::StrFormat("%s; a few operators may not run on sm_%d", facts, capability);
      continue;
    }
    if (coverage.missing == coverage.total()) {
      return {kError, "library", absl::StrFormat("%s: nothing for sm_%d", facts, capability), rebuild};
    }
    if (coverage.LacksMuch()) {
      check = {kWarning, "library",
               absl::StrFormat("%s, but %d of its %d parts have nothing for sm_%d", facts, coverage.missing,
                               coverage.total(), capability),
               rebuild};
    } else if (coverage.from_ptx > coverage.native) {
      check = {kWarning, "library",
               absl::StrFormat("%s: for sm_%d the driver must compile it, which can take minutes", facts,
                               capability),
               rebuild};
    }
  }
  return check;
}

}  // namespace

Checks CheckLibraries(const Options&, const Environment& environment) {
  const std::set<int> capabilities = environment.Capabilities();
  Checks checks;
  for (const auto& [path, name] : FindLibraries(environment.folders)) {
    const absl::StatusOr<FatBinary> binary = ReadFatBinary(path);
    if (!binary.ok() || binary->containers.empty()) continue;
    Check& check = checks.emplace_back(Judge(name, *binary, capabilities));
    if (!capabilities.empty()) continue;
    check.verdict = kSkipped;
    check.message += "; there is no GPU to hold that against";
  }
  if (checks.empty())
    checks.push_back({kSkipped, "library", "no library on this Python's path has GPU code"});
  return checks;
}

}  // namespace stallwatch::doctor
