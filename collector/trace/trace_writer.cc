#include "collector/trace/trace_writer.h"

#include <google/protobuf/io/coded_stream.h>

#include <algorithm>
#include <numeric>

#include "collector/trace/format.h"
#include "proto/record_properties.h"

namespace stallwatch {
namespace {

using Record = pb::Record;

constexpr size_t kChunkSize = 256 << 10;
// A program may run for weeks without training, so until Open only this many of the latest chunks keep their
// detail.
constexpr size_t kDetailedChunksBeforeOpen = 8;
// The main file takes detail until it has one part in this many of the cap, and a segment is closed at the
// same size.
constexpr uint64_t kPartsOfCap = 8;

// Appends the record as an element of pb.Chunk's `records`, without copying it into one.
void AppendElement(const Record& record, size_t size, std::string& chunk) {
  using google::protobuf::io::CodedOutputStream;
  constexpr uint8_t kRecordsTag = pb::Chunk::kRecordsFieldNumber << 3 | 2;
  uint8_t head[6] = {kRecordsTag};
  chunk.append(head, CodedOutputStream::WriteVarint32ToArray(size, head + 1));
  record.AppendToString(&chunk);
}

}  // namespace

std::string TraceWriter::HeldChunk::TakeDetail() {
  std::string lasting;
  std::string detail;
  pb::Chunk order;
  size_t offset = 0;
  uint32_t lasting_before = 0;
  for (const Element& element : elements) {
    if (element.is_detail) {
      detail.append(records, offset, element.size);
      order.add_lasting_before(lasting_before);
      lasting_before = 0;
    } else {
      lasting.append(records, offset, element.size);
      ++lasting_before;
    }
    offset += element.size;
  }
  records = std::move(lasting);
  std::erase_if(elements, [](const Element& element) { return element.is_detail; });
  elements.shrink_to_fit();
  detail += drafts;
  drafts.clear();
  return detail + order.SerializeAsString();
}

void TraceWriter::Add(const Record& record) {
  const size_t size = record.ByteSizeLong();
  if (abandoned_ || size > kMaxChunkBytes / 2) return;
  if (record.has_process_info() && record.process_info().role() == pb::Process::RANK) {
    ranks_.insert(record.process_info().rank());
  }
  if (!held_.empty()) held_.back().drafts.clear();
  if (held_.empty() || held_.back().records.size() >= kChunkSize) {
    held_.emplace_back();
    if (!lasting_.is_open()) DropOldHeldDetail();
  }
  HeldChunk& chunk = held_.back();
  const size_t before = chunk.records.size();
  AppendElement(record, size, chunk.records);
  chunk.elements.push_back({static_cast<uint32_t>(chunk.records.size() - before),
                            PropertiesOf(record).Has(RecordProperties::kDetail)});
}

void TraceWriter::SetDrafts(const pb::Chunk& drafts) {
  // With the largest record and those before it, the chunk must stay within what a reader takes.
  if (abandoned_ || drafts.drafts().empty() || drafts.ByteSizeLong() > kMaxChunkBytes / 4) return;
  if (held_.empty()) held_.emplace_back();
  held_.back().drafts = drafts.SerializeAsString();
}

void TraceWriter::AddFirst(const Record& record) {
  std::deque<HeldChunk> later;
  later.swap(held_);
  Add(record);
  for (HeldChunk& chunk : later) held_.push_back(std::move(chunk));
}

void TraceWriter::TakeHeld(TraceWriter& other) {
  ranks_.insert(other.ranks_.begin(), other.ranks_.end());
  if (!abandoned_) {
    for (HeldChunk& chunk : other.held_) held_.push_back(std::move(chunk));
  }
  other.held_.clear();
}

void TraceWriter::DropOldHeldDetail() {
  if (held_.size() <= kDetailedChunksBeforeOpen) return;
  const auto old = held_.end() - kDetailedChunksBeforeOpen - 1;
  old->TakeDetail();
  if (old->records.empty()) held_.erase(old);
}

absl::Status TraceWriter::Open(const std::filesystem::path& path) {
  path_ = path;
  absl::Status status = lasting_.Create(path);
  if (status.ok()) return Flush();
  Abandon();
  return status;
}

absl::Status TraceWriter::Flush() {
  for (; lasting_.is_open() && !held_.empty(); held_.pop_front()) {
    if (absl::Status status = WriteChunk(held_.front()); !status.ok()) {
      Abandon();
      return status;
    }
  }
  return absl::OkStatus();
}

absl::Status TraceWriter::WriteChunk(HeldChunk& held) {
  pb::Chunk head;
  ++chunks_;
  head.set_number(chunks_);
  const bool is_long = segment_number_ > 0 || lasting_.size() >= Cap() / kPartsOfCap;
  const bool has_detail =
      !held.drafts.empty() || std::ranges::any_of(held.elements, &HeldChunk::Element::is_detail);
  if (is_long && has_detail) {
    // Detail goes first, so that a reader who finds the lasting chunk finds it too.
    const std::string detail = held.TakeDetail();
    if (absl::Status status = WriteDetail(head.SerializeAsString() + detail); !status.ok()) return status;
    head.set_segment(segment_number_);
  }
  absl::Status status = lasting_.Write(head.SerializeAsString() + held.records + held.drafts);
  RemoveOldSegments();
  return status;
}

absl::Status TraceWriter::WriteDetail(const std::string& chunk) {
  if (!segment_.is_open() || segment_.size() >= Cap() / kPartsOfCap) {
    if (segment_.is_open()) closed_segment_sizes_.push_back(segment_.size());
    ++segment_number_;
    if (absl::Status status = segment_.Create(SegmentPath(path_, segment_number_)); !status.ok())
      return status;
  }
  return segment_.Write(chunk);
}

void TraceWriter::RemoveOldSegments() {
  std::deque<uint64_t>& closed = closed_segment_sizes_;
  // The last closed segment always stays, since the open one may have only just begun when the job hangs or
  // dies.
  while (closed.size() > 1 &&
         std::accumulate(closed.begin(), closed.end(), lasting_.size() + segment_.size()) > Cap()) {
    std::error_code ignored;
    std::filesystem::remove(SegmentPath(path_, segment_number_ - closed.size()), ignored);
    closed.pop_front();
  }
}

uint64_t TraceWriter::Cap() const { return (mib_for_each_rank_ << 20) * std::max<size_t>(ranks_.size(), 1); }

void TraceWriter::Abandon() {
  abandoned_ = true;
  held_.clear();
  lasting_ = {};
  segment_ = {};
}

}  // namespace stallwatch
