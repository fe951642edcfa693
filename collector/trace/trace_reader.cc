#include "collector/trace/trace_reader.h"

#include <absl/strings/str_format.h>

#include "collector/trace/format.h"

namespace stallwatch {
namespace {

using Result = ChunkFileReader::Result;

constexpr size_t kArenaBlockSize = 1 << 20;

std::string_view Describe(Result result) { return result == Result::kDamaged ? "damaged" : "cut off"; }

}  // namespace

TraceReader::TraceReader()
    : arena_block_(kArenaBlockSize), arena_(arena_block_.data(), arena_block_.size()) {}

absl::Status TraceReader::Open(const std::filesystem::path& path) {
  path_ = path;
  if (path.extension() == kSegmentExtension) {
    return absl::InvalidArgumentError(path.string() + " is only a part of a trace; name its folder");
  }
  if (absl::Status status = lasting_.Open(path); !status.ok()) return status;
  if (ReadChunk()) return absl::OkStatus();
  if (result_ == Result::kEnd)
    return absl::DataLossError(path.string() + " is cut off before its first record");
  return absl::DataLossError(
      absl::StrFormat("%s is %s in its first chunk", path.string(), Describe(result_)));
}

pb::Record* TraceReader::Next() {
  while (next_ == records_.size()) {
    if (result_ != Result::kChunk || !ReadChunk()) return NextDraft();
  }
  masker_.Mask(*records_[next_]);
  return records_[next_++];
}

pb::Record* TraceReader::NextDraft() {
  if (skips_drafts_ || next_draft_ >= drafts_.size()) return nullptr;
  masker_.Mask(drafts_[next_draft_]);
  return &drafts_[next_draft_++];
}

void TraceReader::Resume() {
  if (result_ == Result::kDamaged) return;
  result_ = Result::kChunk;
  lasting_.Rewind();
}

bool TraceReader::ReadChunk() {
  records_.clear();
  next_ = 0;
  arena_.Reset();
  pb::Chunk& lasting = *google::protobuf::Arena::CreateMessage<pb::Chunk>(&arena_);
  result_ = lasting_.Read(lasting);
  if (result_ != Result::kChunk) return false;

  drafts_ = lasting.drafts();
  int taken = 0;
  const auto take_lasting = [&](uint64_t count) {
    for (; count > 0 && taken < lasting.records_size(); --count)
      records_.push_back(lasting.mutable_records(taken++));
  };
  if (pb::Chunk* detail = ReadDetail(lasting)) {
    drafts_ = detail->drafts();
    for (int index = 0; index < detail->records_size(); ++index) {
      take_lasting(detail->lasting_before(index));
      records_.push_back(detail->mutable_records(index));
    }
  }
  take_lasting(UINT64_MAX);
  return true;
}

void TraceReader::OpenSegment(uint32_t number) {
  segment_number_ = number;
  const std::filesystem::path path = SegmentPath(path_, number);
  std::error_code ignored;
  segment_is_readable_ = std::filesystem::is_regular_file(path, ignored);
  if (!segment_is_readable_) return;
  const absl::Status status = segment_.Open(path);
  segment_is_readable_ = status.ok();
  segment_problem_.Update(status);
}

pb::Chunk* TraceReader::ReadDetail(const pb::Chunk& lasting) {
  if (lasting.segment() == 0) return nullptr;
  if (lasting.segment() != segment_number_) OpenSegment(lasting.segment());
  pb::Chunk* detail = google::protobuf::Arena::CreateMessage<pb::Chunk>(&arena_);
  // After one chunk that does not fit, the rest of the segment is not trusted.
  if (segment_is_readable_) {
    const Result result = segment_.Read(*detail);
    segment_is_readable_ = result == Result::kChunk && detail->number() == lasting.number() &&
                           detail->lasting_before_size() == detail->records_size();
  }
  lacks_detail_ |= !segment_is_readable_;
  return segment_is_readable_ ? detail : nullptr;
}

std::string TraceReader::MissingDataWarning() const {
  std::string text;
  if (result_ == Result::kCutOff || result_ == Result::kDamaged) {
    text = absl::StrFormat("the trace is %s after byte %d; the report covers what came before",
                           Describe(result_), lasting_.offset());
  }
  if (lacks_detail_) {
    text += text.empty() ? "" : "; ";
    text +=
        "part of the run has steps and findings but no samples: they gave way to the size cap "
        "(STALLWATCH_TRACE_MIB), or the .swd files were not copied whole";
    if (!segment_problem_.ok()) absl::StrAppendFormat(&text, " (%s)", segment_problem_.message());
  }
  return text;
}

absl::StatusOr<std::string> ReadTrace(const std::filesystem::path& path,
                                      absl::FunctionRef<void(const pb::Record&)> take) {
  TraceReader reader;
  if (absl::Status status = reader.Open(path); !status.ok()) return status;
  while (const pb::Record* record = reader.Next()) take(*record);
  return reader.MissingDataWarning();
}

}  // namespace stallwatch
