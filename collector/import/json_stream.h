// Cuts a JSON file, gzipped or not, into values, so that a large one is never in memory whole. The stream
// only finds where a value ends; whether the value is well formed is for a parser to say.
#pragma once

#include <absl/status/status.h>

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

struct gzFile_s;  // NOLINT(readability-identifier-naming): zlib's

namespace stallwatch {

class JsonStream {
 public:
  // Real traces have events of a few KiB, nest 6 deep, and shrink about 30 times.
  static constexpr size_t kLargestValue = 64 << 20;
  static constexpr int kDeepestNesting = 256;
  static constexpr uint64_t kHighestCompression = 250;
  // This many bytes may be read after the end of a value.
  static constexpr size_t kPadding = 64;
  static constexpr int kEnd = -1;

  JsonStream() = default;
  JsonStream(const JsonStream&) = delete;
  ~JsonStream();

  absl::Status Open(const std::filesystem::path& path);

  // Returns the next character that is not white space, or kEnd.
  int Peek();
  // Consumes that character if it is `expected`.
  bool Skip(char expected);
  // Returns the next value, which is valid until the next call. Returns nothing if the input ends or fails
  // within it.
  std::optional<std::string_view> ReadValue();

  // The status is ResourceExhausted beyond a limit, and DataLoss for damage. Its message is the rest of a
  // sentence that begins with the file's name.
  const absl::Status& status() const { return status_; }
  uint64_t text_offset() const { return discarded_ + position_; }
  uint64_t file_offset() const;

 private:
  // Appends more text, and keeps that from `position_` on. Returns false at the end.
  bool Fill();

  gzFile_s* file_ = nullptr;
  std::string buffer_;
  size_t position_ = 0;
  size_t size_ = 0;
  uint64_t discarded_ = 0;
  absl::Status status_;
};

}  // namespace stallwatch
