#include "collector/trace/trace_reader.h"

#include <absl/strings/str_format.h>
#include <google/protobuf/arena.h>
#include <google/protobuf/io/coded_stream.h>
#include <zstd.h>

#include <fstream>
#include <optional>

#include "collector/common/file.h"
#include "collector/trace/format.h"

namespace stallwatch {
namespace {

std::string ReadUpTo(std::istream& file, size_t size) {
  std::string bytes(size, '\0');
  file.read(bytes.data(), static_cast<std::streamsize>(size));
  bytes.resize(file.gcount());
  return bytes;
}

std::optional<uint32_t> ReadNumber(std::istream& file) {
  const std::string bytes = ReadUpTo(file, sizeof(uint32_t));
  if (bytes.size() < sizeof(uint32_t)) return std::nullopt;
  uint32_t number = 0;
  google::protobuf::io::CodedInputStream::ReadLittleEndian32FromArray(reinterpret_cast<const uint8_t*>(bytes.data()),
                                                                      &number);
  return number;
}

// Returns what is wrong with it, or "".
std::string CheckHeader(std::istream& file) {
  const std::string magic = ReadUpTo(file, kTraceMagic.size());
  if (magic.empty()) return "is empty";
  if (!kTraceMagic.starts_with(magic)) {
    return magic.find("SWT") != std::string::npos ? "was changed by a transfer in text mode; copy it as binary"
                                                  : "is not a stallwatch trace";
  }
  const std::optional<uint32_t> version = ReadNumber(file);
  if (!version) return "is cut off in its header";
  if (*version == 0) return "is damaged in its header";
  if (*version <= kTraceVersion) return "";
  return absl::StrFormat("has trace format %d, and this stallwatch reads up to %d; use a newer one", *version,
                         kTraceVersion);
}

// Returns what is wrong with it, or "".
std::string_view ReadChunk(std::istream& file, pb::Chunk& chunk) {
  const std::optional<uint32_t> size = ReadNumber(file);
  if (!size) return "cut off";
  if (*size > kLargestChunk) return "damaged";
  const std::string frame = ReadUpTo(file, *size);
  if (frame.size() < *size) return "cut off";
  // The values for "unknown" and "error" are huge too.
  const uint64_t content_size = ZSTD_getFrameContentSize(frame.data(), frame.size());
  if (content_size > kLargestChunk) return "damaged";
  std::string records(content_size, '\0');
  const size_t result = ZSTD_decompress(records.data(), records.size(), frame.data(), frame.size());
  return result == content_size && chunk.ParseFromString(records) ? "" : "damaged";
}

}  // namespace

absl::StatusOr<std::string> ReadTrace(const std::filesystem::path& path,
                                      absl::FunctionRef<void(const pb::Record&)> take) {
  std::ifstream file(path, std::ios::binary);
  if (!file) return ErrnoError("cannot read " + path.string());
  const auto error = [&](std::string_view problem) {
    return absl::DataLossError(absl::StrFormat("%s %s", path.string(), problem));
  };
  if (const std::string problem = CheckHeader(file); !problem.empty()) return error(problem);

  for (bool has_records = false;; has_records = true) {
    if (file.peek() == std::ifstream::traits_type::eof()) {
      if (has_records) return "";
      return error("is cut off before its first record");
    }
    const int64_t offset = file.tellg();
    google::protobuf::Arena arena;
    pb::Chunk& chunk = *google::protobuf::Arena::CreateMessage<pb::Chunk>(&arena);
    if (const std::string_view problem = ReadChunk(file, chunk); !problem.empty()) {
      if (!has_records) return error(absl::StrFormat("is %s in its first chunk", problem));
      return absl::StrFormat("the trace is %s after byte %d; the report covers what came before", problem, offset);
    }
    for (const pb::Record& record : chunk.records()) take(record);
  }
}

}  // namespace stallwatch
