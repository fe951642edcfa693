#include "collector/trace/chunk_file.h"

#include <absl/strings/str_format.h>
#include <fcntl.h>
#include <google/protobuf/io/coded_stream.h>
#include <sys/file.h>
#include <zstd.h>

#include <memory>
#include <optional>

#include "collector/trace/format.h"

namespace stallwatch {
namespace {

using google::protobuf::io::CodedInputStream;
using google::protobuf::io::CodedOutputStream;

std::string LittleEndian(uint32_t value) {
  std::string bytes(sizeof(value), '\0');
  CodedOutputStream::WriteLittleEndian32ToArray(value, reinterpret_cast<uint8_t*>(bytes.data()));
  return bytes;
}

void ReadUpTo(std::istream& file, size_t size, std::string& bytes) {
  bytes.resize(size);
  file.read(bytes.data(), static_cast<std::streamsize>(size));
  bytes.resize(file.gcount());
}

std::optional<uint32_t> ReadNumber(std::istream& file) {
  std::string bytes;
  ReadUpTo(file, sizeof(uint32_t), bytes);
  if (bytes.size() < sizeof(uint32_t)) return std::nullopt;
  uint32_t number = 0;
  CodedInputStream::ReadLittleEndian32FromArray(reinterpret_cast<const uint8_t*>(bytes.data()), &number);
  return number;
}

// Returns what is wrong with the header, in words that follow the file's name, or "" if nothing is.
std::string CheckHeader(std::istream& file) {
  std::string magic;
  ReadUpTo(file, kTraceMagic.size(), magic);
  if (magic.empty()) return "is empty";
  if (!kTraceMagic.starts_with(magic)) {
    if (magic.find("SWT") == std::string::npos) return "is not a stallwatch trace";
    return "was changed by a transfer in text mode; copy it as binary";
  }
  const std::optional<uint32_t> version = ReadNumber(file);
  if (!version) return "is cut off in its header";
  if (*version == 0) return "is damaged in its header";
  if (*version <= kTraceVersion) return "";
  return absl::StrFormat("has trace format %d, and this stallwatch reads up to %d; use a newer one", *version,
                         kTraceVersion);
}

}  // namespace

absl::Status ChunkFileWriter::Create(const std::filesystem::path& path) {
  path_ = path;
  size_ = 0;
  file_ = Descriptor(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  if (!file_) return ErrnoError("cannot write " + path.string());
  // A failure is harmless: on a file system without locks, IsBeingWritten always says yes.
  flock(file_.get(), LOCK_EX | LOCK_NB);
  return Append(std::string(kTraceMagic) + LittleEndian(kTraceVersion));
}

absl::Status ChunkFileWriter::Write(std::string_view chunk) {
  const std::unique_ptr<ZSTD_CCtx, size_t (*)(ZSTD_CCtx*)> context(ZSTD_createCCtx(), ZSTD_freeCCtx);
  if (!context) return absl::ResourceExhaustedError("no memory to compress " + path_.string());
  ZSTD_CCtx_setParameter(context.get(), ZSTD_c_checksumFlag, 1);
  std::string frame(ZSTD_compressBound(chunk.size()), '\0');
  const size_t size = ZSTD_compress2(context.get(), frame.data(), frame.size(), chunk.data(), chunk.size());
  if (ZSTD_isError(size) != 0) return absl::ResourceExhaustedError("no memory to compress " + path_.string());
  frame.resize(size);
  return Append(LittleEndian(size) + frame);
}

absl::Status ChunkFileWriter::Append(std::string_view bytes) {
  size_ += bytes.size();
  return WriteAll(file_.get(), bytes) ? absl::OkStatus() : ErrnoError("cannot write " + path_.string());
}

bool IsBeingWritten(const std::filesystem::path& path) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  return !file || flock(file.get(), LOCK_SH | LOCK_NB) != 0;
}

absl::Status ChunkFileReader::Open(const std::filesystem::path& path) {
  file_ = std::ifstream(path, std::ios::binary);
  if (!file_) return ErrnoError("cannot read " + path.string());
  const std::string problem = CheckHeader(file_);
  offset_ = kTraceMagic.size() + sizeof(kTraceVersion);
  return problem.empty() ? absl::OkStatus() : absl::DataLossError(path.string() + " " + problem);
}

void ChunkFileReader::Rewind() {
  file_.clear();
  file_.seekg(static_cast<std::streamoff>(offset_));
}

ChunkFileReader::Result ChunkFileReader::Read(pb::Chunk& chunk) {
  if (file_.peek() == std::ifstream::traits_type::eof()) return Result::kEnd;
  const std::optional<uint32_t> size = ReadNumber(file_);
  if (!size) return Result::kCutOff;
  if (*size > kMaxChunkBytes) return Result::kDamaged;
  ReadUpTo(file_, *size, frame_);
  if (frame_.size() < *size) return Result::kCutOff;
  // The values by which zstd says "unknown" and "error" are huge, so the limit refuses them too.
  const uint64_t content_size = ZSTD_getFrameContentSize(frame_.data(), frame_.size());
  if (content_size > kMaxChunkBytes) return Result::kDamaged;
  content_.resize(content_size);
  const size_t result = ZSTD_decompress(content_.data(), content_.size(), frame_.data(), frame_.size());
  if (result != content_size || !chunk.ParseFromString(content_)) return Result::kDamaged;
  offset_ += sizeof(*size) + *size;
  return Result::kChunk;
}

}  // namespace stallwatch
