#include "collector/import/definitions.h"

#include <algorithm>
#include <charconv>
#include <optional>
#include <vector>

namespace stallwatch {
namespace {

// The profiler strips sys.path from file names, so only the first part tells whose code a file is.
// A known package or standard module gets a path by which the rest of the collector knows it as such.
std::string WithOwner(std::string_view file) {
  constexpr std::string_view kPackages[] = {"torch",
                                            "torchvision",
                                            "torchaudio",
                                            "transformers",
                                            "accelerate",
                                            "lightning",
                                            "pytorch_lightning",
                                            "deepspeed",
                                            "datasets",
                                            "diffusers",
                                            "timm",
                                            "triton",
                                            "numpy",
                                            "PIL",
                                            "tqdm",
                                            "pandas",
                                            "wandb"};
  constexpr std::string_view kStandard[] = {"multiprocessing", "collections",   "concurrent",   "logging",
                                            "importlib",       "typing.py",     "threading.py", "queue.py",
                                            "selectors.py",    "contextlib.py", "functools.py", "inspect.py",
                                            "enum.py",         "copy.py",       "runpy.py",     "socket.py",
                                            "weakref.py",      "warnings.py",   "subprocess.py"};
  const std::string_view first = file.substr(0, file.find('/'));
  if (std::ranges::count(kPackages, first) > 0) return "/site-packages/" + std::string(file);
  return (std::ranges::count(kStandard, first) > 0 ? "<python>/" : "") + std::string(file);
}

std::optional<pb::Frame> ParseFrame(std::string_view text) {
  const size_t close = text.rfind("): ");
  const size_t open = text.rfind('(', close);
  if (close == std::string_view::npos || open == std::string_view::npos) return std::nullopt;
  uint32_t line = 0;
  if (std::from_chars(text.data() + open + 1, text.data() + close, line).ptr != text.data() + close)
    return std::nullopt;
  pb::Frame frame;
  frame.set_file(WithOwner(text.substr(0, open)));
  frame.set_line(line);
  frame.set_function(std::string(text.substr(close + 3)));
  return frame;
}

}  // namespace

uint64_t Definitions::Stack(std::span<const std::string_view> frames) {
  std::vector<uint32_t> indexes;
  for (const std::string_view text : frames) {
    auto known = frames_.find(absl::string_view(text.data(), text.size()));
    if (known == frames_.end()) {
      const std::optional<pb::Frame> frame = ParseFrame(text);
      if (!frame) continue;
      known = frames_.try_emplace(std::string(text), numbering_.AddFrame(*frame).index).first;
    }
    indexes.push_back(known->second);
  }
  if (indexes.empty()) return 0;
  pb::Record record;
  const auto [id, is_new] = numbering_.AddStack(indexes, *record.mutable_stack());
  if (is_new) sink_(record);
  return id;
}

uint32_t Definitions::Kernel(std::string_view name) {
  if (const auto known = kernels_.find(name); known != kernels_.end()) return known->second;
  const std::string& kept = kernel_names_.emplace_back(name);
  const uint32_t id = kernel_names_.size();
  kernels_[kept] = id;
  pb::Record record;
  record.mutable_kernel_name()->set_id(id);
  record.mutable_kernel_name()->set_name(kept);
  sink_(record);
  return id;
}

}  // namespace stallwatch
