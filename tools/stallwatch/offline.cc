#include "tools/stallwatch/offline.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_split.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "collector/base/file.h"
#include "collector/base/text.h"
#include "collector/trace/format.h"

namespace stallwatch {
namespace {

namespace fs = std::filesystem;

// "A:B", "A:", ":B" or "A".
std::optional<StepRange> ParseSteps(const std::string& text) {
  const std::vector<std::string> ends = absl::StrSplit(text, ':');
  StepRange range;
  const auto parse = [](const std::string& end, uint64_t& step) {
    return end.empty() || absl::SimpleAtoi(end, &step);
  };
  const bool is_valid =
      ends.size() <= 2 && parse(ends.front(), range.first) && parse(ends.back(), range.last);
  return is_valid && range.first <= range.last && range.last > 0 ? std::optional(range) : std::nullopt;
}

}  // namespace

std::vector<Option> WithSelectionOptions(std::vector<Option> options) {
  options.push_back(
      {Option::kValue, "--steps", "A:B", "Only these steps, both included; either end may be left out"});
  options.push_back({Option::kValue, "--rank", "N,...", "Only these ranks"});
  return options;
}

absl::StatusOr<Selection> SelectionOf(const Arguments& arguments) {
  const std::optional<StepRange> steps = ParseSteps(arguments.Get("--steps"));
  if (!steps) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "--steps %s is not a range of steps, such as 100:200 or 100:", arguments.Get("--steps")));
  }
  Selection selection{.steps = *steps, .reanalyse = arguments.Has("--reanalyse")};
  for (const absl::string_view text : absl::StrSplit(arguments.Get("--rank"), ',', absl::SkipEmpty())) {
    uint32_t rank = 0;
    if (!absl::SimpleAtoi(text, &rank)) {
      return absl::InvalidArgumentError(
          absl::StrFormat("--rank %s is not a list of ranks, such as 0 or 0,3", arguments.Get("--rank")));
    }
    selection.ranks.insert(rank);
  }
  return selection;
}

ProgressLine::~ProgressLine() {
  if (shown_) WriteAll(STDERR_FILENO, "\r\x1b[K");
}

ProgressSink ProgressLine::Sink() {
  if (isatty(STDERR_FILENO) == 0) return {};
  return [this](double share) {
    const auto now = std::chrono::steady_clock::now();
    if (now - last_ < std::chrono::milliseconds(250)) return;
    last_ = now;
    shown_ = true;
    WriteAll(STDERR_FILENO, "\rstallwatch: reading, " + FormatPercent(share));
  };
}

absl::StatusOr<Input> ReadRun(const std::string& path, RunData& run) {
  absl::StatusOr<Input> input = FindInput(path);
  if (!input.ok()) return input;
  ProgressLine progress;
  if (absl::Status status = run.Read(*input, {.progress = progress.Sink()}); !status.ok()) return status;
  return input;
}

absl::Status WriteOutput(const std::string& path, const Input& input,
                         absl::FunctionRef<absl::Status(std::ostream&)> write) {
  std::error_code error;
  const fs::path target = path == "-" ? "/dev/stdout" : path;
  const fs::file_status existing = fs::symlink_status(target, error);
  // Who forgets that the option takes a name gives it the trace's.
  const bool is_input = std::ranges::any_of(
      input.files, [&](const fs::path& file) { return fs::equivalent(file, target, error); });
  if (is_input || (fs::exists(existing) && (target.extension() == kTraceExtension ||
                                            target.extension() == ".gz" || target.extension() == ".json"))) {
    return absl::InvalidArgumentError(
        path + " may be a trace, so it is not overwritten; name the file to write first");
  }
  const bool replaces = !fs::exists(existing) || fs::is_regular_file(existing);
  const fs::path draft = replaces ? absl::StrFormat("%s.%d.part", path, getpid()) : target.string();
  std::ofstream file(draft, path == "-" ? std::ios::binary | std::ios::app : std::ios::binary);
  if (!file) return ErrnoError("cannot write " + path);
  absl::Status status = write(file);
  file.close();
  if (status.ok() && (!file || (replaces && rename(draft.c_str(), target.c_str()) != 0))) {
    status = ErrnoError("cannot write " + path);
  }
  if (!status.ok() && replaces) fs::remove(draft, error);
  return status;
}

}  // namespace stallwatch
