// Parses the small text files of /proc and /sys.
//
// A process can vanish between two reads, and a kernel or a sandbox may lack a file altogether. Neither is an
// error here: a missing file reads as empty, and a missing number as 0.
#pragma once

#include <absl/strings/string_view.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace stallwatch {

std::string ProcPath(int pid, absl::string_view name);

// Returns 0 unless `text` is a whole number.
uint64_t ToNumber(absl::string_view text);

std::vector<std::string> ReadWords(const std::string& path);

// A file in which each line is a name and a number, such as /proc/meminfo. The file is read once, on
// construction.
class KeyValueFile {
 public:
  explicit KeyValueFile(const std::string& path);

  // Returns the number after `name`, or 0 if no line has that name. A colon counts as part of the name.
  uint64_t operator[](std::string_view name) const;

 private:
  std::string text_;
};

}  // namespace stallwatch
