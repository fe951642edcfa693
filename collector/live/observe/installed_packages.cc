#include "collector/live/observe/installed_packages.h"

#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include <filesystem>

#include "collector/base/file.h"
#include "collector/knowledge/code_places.h"
#include "proto/clock.h"

namespace stallwatch {
namespace {

// A folder above the job's code may hold a data set of millions of files.
constexpr size_t kMaxFolderEntries = 2048;
constexpr size_t kMaxKnownFolders = 4096;
constexpr size_t kMaxRecordBytes = 8 << 20;
constexpr uint64_t kListingTimeout = kSecond;

absl::flat_hash_set<std::string> ListInstalled(const std::string& folder) {
  absl::flat_hash_set<std::string> names;
  std::error_code error;
  size_t entries = 0;
  for (std::filesystem::directory_iterator entry(folder, error), end;
       !error && entry != end && entries < kMaxFolderEntries; entry.increment(error), ++entries) {
    if (entry->path().extension() != ".dist-info") continue;
    const std::string record = ReadRegularFile(entry->path() / "RECORD", kMaxRecordBytes).value_or("");
    for (const absl::string_view line : absl::StrSplit(record, '\n')) {
      // The file is CSV, so the path that begins a line may be in quotes.
      const absl::string_view path = absl::StripPrefix(line, "\"");
      names.emplace(path.substr(0, path.find_first_of("/,\"")));
    }
  }
  return names;
}

}  // namespace

uint32_t InstalledPackages::PackageStart(const std::string& file, BackgroundThread& reader) {
  if (!file.starts_with('/') || OwnerOfFile(file, "") != Owner::kUser) return 0;
  if (installed_.size() >= kMaxKnownFolders) installed_.clear();
  for (size_t slash = file.find('/', 1); slash != std::string::npos; slash = file.find('/', slash + 1)) {
    const std::string folder = file.substr(0, slash);
    if (!installed_.contains(folder)) {
      auto names = reader.Try(kListingTimeout, [folder] { return ListInstalled(folder); });
      if (!names) return 0;
      installed_[folder] = *std::move(names);
    }
    if (installed_[folder].contains(file.substr(slash + 1, file.find('/', slash + 1) - slash - 1)))
      return slash + 1;
  }
  return 0;
}

}  // namespace stallwatch
