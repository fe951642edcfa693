#include "collector/live/observe/kernel_files.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>

#include <cctype>
#include <cstdlib>

#include "collector/base/file.h"

namespace stallwatch {

std::string ProcPath(int pid, absl::string_view name) { return absl::StrCat("/proc/", pid, "/", name); }

uint64_t ToNumber(absl::string_view text) {
  uint64_t number = 0;
  return absl::SimpleAtoi(text, &number) ? number : 0;
}

std::vector<std::string> ReadWords(const std::string& path) {
  return absl::StrSplit(ReadRegularFile(path).value_or(""), absl::ByAnyChar(" \t\n"), absl::SkipEmpty());
}

KeyValueFile::KeyValueFile(const std::string& path) : text_("\n" + ReadRegularFile(path).value_or("")) {}

uint64_t KeyValueFile::operator[](std::string_view name) const {
  for (size_t start = text_.find(name); start != std::string::npos; start = text_.find(name, start + 1)) {
    const char* rest = text_.c_str() + start + name.size();
    if (text_[start - 1] == '\n' && std::isspace(*rest) != 0) return std::strtoull(rest, nullptr, 10);
  }
  return 0;
}

}  // namespace stallwatch
