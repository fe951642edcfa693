#include "collector/trace/trace_writer.h"

#include <fcntl.h>
#include <google/protobuf/io/coded_stream.h>
#include <zstd.h>

#include <memory>

#include "collector/trace/format.h"

namespace stallwatch {
namespace {

constexpr size_t kChunkSize = 256 << 10;
// A program may run for weeks without training. Only its latest samples could matter.
constexpr size_t kDetailedChunksBeforeOpen = 8;

std::string LittleEndian(uint32_t value) {
  std::string bytes(sizeof(value), '\0');
  google::protobuf::io::CodedOutputStream::WriteLittleEndian32ToArray(value, reinterpret_cast<uint8_t*>(bytes.data()));
  return bytes;
}

// The record as an element of pb.Chunk's `records`, without copying it into one.
std::string AsChunkElement(const pb::Record& record) {
  using google::protobuf::io::CodedOutputStream;
  constexpr uint8_t kRecordsTag = pb::Chunk::kRecordsFieldNumber << 3 | 2;
  uint8_t head[6] = {kRecordsTag};
  uint8_t* end = CodedOutputStream::WriteVarint32ToArray(record.ByteSizeLong(), head + 1);
  std::string element(head, end);
  record.AppendToString(&element);
  return element;
}

}  // namespace

void TraceWriter::Add(const pb::Record& record) {
  if (abandoned_) return;
  if (held_.empty() || held_.back().all.size() >= kChunkSize) {
    held_.emplace_back();
    if (!file_) DropOldDetail();
  }
  const std::string element = AsChunkElement(record);
  held_.back().all += element;
  if (!file_ && !record.has_sample() && !record.has_pulse() && !record.has_wait()) held_.back().lasting += element;
}

void TraceWriter::DropOldDetail() {
  if (held_.size() <= kDetailedChunksBeforeOpen) return;
  const auto old = held_.end() - kDetailedChunksBeforeOpen - 1;
  old->all = std::exchange(old->lasting, {});
  if (old->all.empty()) held_.erase(old);
}

absl::Status TraceWriter::Open(const std::filesystem::path& path) {
  path_ = path;
  file_ = Descriptor(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  if (file_ && WriteAll(file_.get(), std::string(kTraceMagic) + LittleEndian(kTraceVersion))) return Flush();
  absl::Status error = ErrnoError("cannot write " + path.string());
  Abandon();
  return error;
}

bool TraceWriter::WriteChunk(const std::string& records) {
  const std::unique_ptr<ZSTD_CCtx, size_t (*)(ZSTD_CCtx*)> context(ZSTD_createCCtx(), ZSTD_freeCCtx);
  ZSTD_CCtx_setParameter(context.get(), ZSTD_c_checksumFlag, 1);
  std::string frame(ZSTD_compressBound(records.size()), '\0');
  const size_t size = ZSTD_compress2(context.get(), frame.data(), frame.size(), records.data(), records.size());
  if (ZSTD_isError(size) != 0) {
    errno = ENOMEM;
    return false;
  }
  frame.resize(size);
  return WriteAll(file_.get(), LittleEndian(size) + frame);
}

absl::Status TraceWriter::Flush() {
  for (; file_ && !held_.empty(); held_.pop_front()) {
    if (WriteChunk(held_.front().all)) continue;
    absl::Status error = ErrnoError("cannot write " + path_.string());
    Abandon();
    return error;
  }
  return absl::OkStatus();
}

void TraceWriter::Abandon() {
  abandoned_ = true;
  held_.clear();
  file_ = Descriptor();
}

}  // namespace stallwatch
