#include "shim/events/group_records.h"

#include "shim/core/record_encoding.h"

namespace stallwatch::shim {
namespace {

// In pb.Record.
constexpr uint32_t kGroupField = 35;
constexpr uint32_t kCollectiveField = 36;

void AddTicket(Message& body, Ticket ticket) {
  body.add_uint64(1, ticket.group);
  body.add_uint64(10, ticket.number);
}

}  // namespace

void WriteGroup(RecordWriter writer, const GroupRecord& group) {
  writer.Write(kGroupField, Priority::kEssential, [&](Message& body) {
    body.add_uint64(1, group.id);
    body.add_uint32(2, group.size);
    body.add_uint32(3, group.position);
    body.add_bool(4, group.is_nccl);
    body.add_uint32(5, group.device);
  });
}

void WriteArrival(RecordWriter writer, const ArrivalRecord& arrival) {
  writer.Write(kCollectiveField, Priority::kDetail, [&](Message& body) {
    AddTicket(body, arrival.ticket);
    body.add_uint64(2, arrival.sequence);
    body.add_uint32(3, static_cast<uint32_t>(arrival.kind));
    body.add_uint64(4, arrival.bytes);
    body.add_uint64(5, arrival.stack);
    body.add_uint32(6, arrival.peer);
  });
}

void WriteQueued(RecordWriter writer, Ticket ticket, bool queued) {
  writer.Write(kCollectiveField, Priority::kEssential, [&](Message& body) {
    AddTicket(body, ticket);
    body.add_bool(11, queued);
  });
}

// Essential, because a call whose completion is lost would look like a hang.
void WriteCompletion(RecordWriter writer, Ticket ticket, const Outcome& outcome) {
  writer.Write(kCollectiveField, Priority::kEssential, [&](Message& body) {
    AddTicket(body, ticket);
    body.add_uint64(4, outcome.bytes);
    body.add_bool(7, true);
    body.add_bool(9, outcome.failed);
    if (!outcome.error.empty()) AddText(body, 12, outcome.error);
  });
}

}  // namespace stallwatch::shim
