#include "collector/import/json_stream.h"

#include <absl/strings/str_cat.h>
#include <zlib.h>

#include <array>
#include <cstring>

#include "collector/base/file.h"

namespace stallwatch {
namespace {

constexpr size_t kBlockSize = 256 << 10;
// A small file may shrink by any factor.
constexpr uint64_t kSmallText = 64 << 20;

constexpr std::array<bool, 256> Table(std::string_view characters) {
  std::array<bool, 256> table{};
  for (const char character : characters) table[static_cast<unsigned char>(character)] = true;
  return table;
}

constexpr auto kSpace = Table(" \t\r\n");
constexpr auto kStopsInString = Table("\"\\");
constexpr auto kStopsInContainer = Table("\"{}[]");
constexpr auto kStopsAtTop = Table("\"{}[], \t\r\n");

// Returns the characters that can change the state of the search for the end of a value.
const std::array<bool, 256>& StopsAt(int depth, bool in_string) {
  if (in_string) return kStopsInString;
  return depth > 0 ? kStopsInContainer : kStopsAtTop;
}

}  // namespace

JsonStream::~JsonStream() {
  if (file_ != nullptr) gzclose(file_);
}

absl::Status JsonStream::Open(const std::filesystem::path& path) {
  file_ = gzopen(path.c_str(), "rbe");  // zlib passes plain text through.
  if (file_ == nullptr) return ErrnoError("cannot read " + path.string());
  gzbuffer(file_, 64 << 10);
  Fill();
  const std::string_view start(buffer_.data(), size_);
  if (start.starts_with("\xEF\xBB\xBF")) position_ = 3;
  if (start.starts_with("\xFF\xFE") || start.starts_with("\xFE\xFF")) {
    return absl::InvalidArgumentError(path.string() +
                                      " is in UTF-16; convert it with `iconv -f UTF-16 -t UTF-8`");
  }
  return absl::OkStatus();
}

uint64_t JsonStream::file_offset() const { return gzoffset(file_); }

bool JsonStream::Fill() {
  if (!status_.ok()) return false;
  if (position_ > 0) std::memmove(buffer_.data(), buffer_.data() + position_, size_ - position_);
  size_ -= position_;
  discarded_ += position_;
  position_ = 0;
  if (size_ > kLargestValue) {
    status_ = absl::ResourceExhaustedError(absl::StrCat("has a value of over ", kLargestValue >> 20, " MiB"));
  } else if (discarded_ > kSmallText && discarded_ / kHighestCompression > file_offset()) {
    status_ = absl::ResourceExhaustedError(
        absl::StrCat("expands over ", kHighestCompression, " times; if it is a real trace, gunzip it first"));
  }
  if (!status_.ok()) return false;

  buffer_.resize(std::max(buffer_.size(), size_ + kBlockSize + kPadding));
  const int count = gzread(file_, buffer_.data() + size_, kBlockSize);
  if (count < 0) {
    int code = Z_OK;
    gzerror(file_, &code);
    status_ = absl::DataLossError(code == Z_ERRNO ? absl::StrCat("cannot be read: ", std::strerror(errno))
                                                  : "has damaged gzip data");
  }
  size_ += std::max(count, 0);
  return count > 0;
}

int JsonStream::Peek() {
  do {
    while (position_ < size_ && kSpace[static_cast<unsigned char>(buffer_[position_])]) ++position_;
  } while (position_ == size_ && Fill());
  return position_ < size_ ? static_cast<unsigned char>(buffer_[position_]) : kEnd;
}

bool JsonStream::Skip(char expected) {
  if (Peek() != expected) return false;
  ++position_;
  return true;
}

std::optional<std::string_view> JsonStream::ReadValue() {
  if (Peek() == kEnd) return std::nullopt;
  size_t length = 0;
  int depth = 0;
  bool in_string = false;
  const auto take = [&] {
    const std::string_view value(buffer_.data() + position_, length);
    position_ += length;
    return value;
  };
  do {
    const auto* text = reinterpret_cast<const unsigned char*>(buffer_.data() + position_);
    const size_t available = size_ - position_;
    while (length < available) {
      const std::array<bool, 256>& stops = StopsAt(depth, in_string);
      while (length < available && !stops[text[length]]) ++length;
      if (length == available) break;
      const char character = static_cast<char>(text[length]);
      if (character == '\\') {
        ++length;
      } else if (character == '"') {
        in_string = !in_string;
      } else if (character == '{' || character == '[') {
        ++depth;
      } else if (depth > 0) {
        --depth;
      } else {
        return take();  // The value is a number or a word, and ends before this character.
      }
      ++length;
      if (depth == 0 && !in_string) return take();
      if (depth > kDeepestNesting) {
        status_ = absl::ResourceExhaustedError(absl::StrCat("nests over ", kDeepestNesting, " deep"));
        return std::nullopt;
      }
    }
  } while (Fill());
  position_ = size_;
  return std::nullopt;
}

}  // namespace stallwatch
