// File descriptors, and the few reads and writes that the whole collector shares.
#pragma once

#include <absl/status/status.h>

#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace stallwatch {

// Owns a file descriptor, and closes it. A negative number stands for none.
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

// Returns up to `limit` bytes of the file. Returns nothing on an error, and for a FIFO or a device, whose
// reading could block.
std::optional<std::string> ReadRegularFile(const std::string& path, size_t limit = 1 << 16);

// Writes all of `bytes`, however long that takes. If it returns false, errno says why.
bool WriteAll(int descriptor, std::string_view bytes);

// Returns an error whose message is `what`, a colon, and the text of errno.
absl::Status ErrnoError(std::string_view what);

}  // namespace stallwatch
