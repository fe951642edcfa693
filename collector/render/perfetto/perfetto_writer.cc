#include "collector/render/perfetto/perfetto_writer.h"

#include <algorithm>
#include <protozero/pbf_writer.hpp>

#include "collector/base/text.h"

namespace stallwatch {
namespace {

using Message = protozero::pbf_writer;

// These field numbers and values are those of perfetto_trace.proto.
constexpr int kTracePacket = 1;
enum PacketField {
  kTimestamp = 8,
  kSequenceId = 10,
  kTrackEvent = 11,
  kInternedData = 12,
  kFlags = 13,
  kDescriptor = 60
};
enum SequenceFlag { kStateCleared = 1, kNeedsState = 2 };
enum DescriptorField { kUuid = 1, kTrackName = 2, kProcess = 3, kParentUuid = 5, kCounterDescriptor = 8 };
enum ProcessField { kPid = 1, kProcessName = 6 };
enum EventField { kAnnotations = 4, kType = 9, kNameId = 10, kTrackUuid = 11, kCounterValue = 30 };
enum EventType { kBegin = 1, kEnd = 2, kInstant = 3, kCounter = 4 };
enum AnnotationField { kStringValue = 6, kAnnotationName = 10 };
constexpr int kEventNames = 2;
enum EventNameField { kId = 1, kEventName = 2 };

// This limit is deeper than ranges nest. Beyond it, a slice is cut to the time that is free in the last lane.
constexpr size_t kMaxLanes = 256;

}  // namespace

template <typename Fill>
void PerfettoWriter::WritePacket(Fill fill) {
  packet_.clear();
  {
    Message trace(packet_);
    Message packet(trace, kTracePacket);
    packet.add_uint32(kSequenceId, 1);
    packet.add_uint32(kFlags, has_packets_ ? kNeedsState : kStateCleared);
    fill(packet);
  }
  out_ << packet_;
  has_packets_ = true;
}

void PerfettoWriter::NameProcess(uint32_t process, const std::string& name) {
  WritePacket([&](Message& packet) {
    Message track(packet, kDescriptor);
    track.add_uint64(kUuid, process);
    Message description(track, kProcess);
    // The process's number stands in for its pid, since real pids repeat across hosts.
    description.add_uint32(kPid, process);
    description.add_string(kProcessName, Printable(name));
  });
}

uint64_t PerfettoWriter::NewTrack(uint32_t process, const std::string& name, bool is_counter) {
  ++last_uuid_;
  WritePacket([&](Message& packet) {
    Message track(packet, kDescriptor);
    track.add_uint64(kUuid, last_uuid_);
    track.add_uint64(kParentUuid, process);
    track.add_string(kTrackName, Printable(name));
    if (is_counter) track.add_message(kCounterDescriptor, std::string());
  });
  return last_uuid_;
}

uint64_t PerfettoWriter::Intern(const std::string& name) {
  const auto [known, is_new] = names_.try_emplace(name, names_.size() + 1);
  const uint64_t id = known->second;
  if (!is_new) return id;
  WritePacket([&](Message& packet) {
    Message interned(packet, kInternedData);
    Message entry(interned, kEventNames);
    entry.add_uint64(kId, id);
    entry.add_string(kEventName, Printable(name));
  });
  return id;
}

void PerfettoWriter::Slice(uint32_t process, const std::string& track, uint64_t start_ns, uint64_t end_ns,
                           const std::string& name, const Details& details) {
  std::vector<Lane>& lanes = tracks_[{process, track}];
  auto lane = std::ranges::find_if(lanes, [&](const Lane& each) { return each.free_from_ns <= start_ns; });
  if (lane == lanes.end() && lanes.size() < kMaxLanes) {
    lane = lanes.insert(lane, {NewTrack(process, track, /*is_counter=*/false), 0});
  } else if (lane == lanes.end()) {
    --lane;
    start_ns = lane->free_from_ns;
  }
  lane->free_from_ns = std::max(start_ns, end_ns);

  const uint64_t name_id = Intern(name);
  WritePacket([&](Message& packet) {
    packet.add_uint64(kTimestamp, start_ns);
    Message event(packet, kTrackEvent);
    event.add_enum(kType, end_ns > start_ns ? kBegin : kInstant);
    event.add_uint64(kTrackUuid, lane->uuid);
    event.add_uint64(kNameId, name_id);
    for (const auto& [key, value] : details) {
      if (value.empty()) continue;
      Message annotation(event, kAnnotations);
      annotation.add_string(kAnnotationName, key.data(), key.size());
      annotation.add_string(kStringValue, Printable(value));
    }
  });
  if (end_ns <= start_ns) return;
  WritePacket([&](Message& packet) {
    packet.add_uint64(kTimestamp, end_ns);
    Message event(packet, kTrackEvent);
    event.add_enum(kType, kEnd);
    event.add_uint64(kTrackUuid, lane->uuid);
  });
}

void PerfettoWriter::Counter(uint32_t process, const std::string& track, uint64_t time_ns, uint64_t value) {
  std::vector<Lane>& lanes = tracks_[{process, track}];
  if (lanes.empty()) lanes.push_back({NewTrack(process, track, /*is_counter=*/true), 0});
  WritePacket([&](Message& packet) {
    packet.add_uint64(kTimestamp, time_ns);
    Message event(packet, kTrackEvent);
    event.add_enum(kType, kCounter);
    event.add_uint64(kTrackUuid, lanes.front().uuid);
    event.add_uint64(kCounterValue, value);
  });
}

}  // namespace stallwatch
