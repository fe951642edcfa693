// The small text files of /proc and /sys. One that is missing reads as empty.
#pragma once

#include <absl/strings/string_view.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace stallwatch {

std::string ProcPath(int pid, absl::string_view name);

// 0 unless it is a whole number.
uint64_t ToNumber(absl::string_view text);

std::vector<std::string> ReadWords(const std::string& path);

// A file whose lines are a name and a number.
class Figures {
 public:
  explicit Figures(const std::string& path);

  // 0 if it is not there.
  uint64_t operator[](std::string_view name) const;

 private:
  std::string text_;
};

}  // namespace stallwatch
