#pragma once

#include <absl/status/status.h>

#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace stallwatch {

class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();

  explicit operator bool() const { return number_ >= 0; }
  int get() const { return number_; }

 private:
  int number_;
};

// Up to `limit` bytes. Nothing for a FIFO or a device, which could block.
std::optional<std::string> ReadRegularFile(const std::string& path, size_t limit = 1 << 16);

// On failure, errno says why.
bool WriteAll(int descriptor, std::string_view bytes);

// "`what`: " and the text of errno.
absl::Status ErrnoError(std::string_view what);

}  // namespace stallwatch
