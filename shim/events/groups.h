// Numbers and records the calls of a process's groups, for NCCL and Gloo alike.
#pragma once

#include <cstdint>

#include "shim/events/group_records.h"
#include "shim/events/handle_table.h"

namespace stallwatch::shim {

// Guards the tables of this folder, and is a parameter of what uses them. It is held for a few hundred
// instructions, and never across a call into the job's libraries.
class GroupsLock {
 public:
  GroupsLock();
  ~GroupsLock();
  GroupsLock(const GroupsLock&) = delete;
  GroupsLock& operator=(const GroupsLock&) = delete;
};

struct Group {
  GroupRecord record;
  uint64_t collectives = 0;
  uint64_t last_ticket = 0;
};

struct Transfer {
  wire::CollectiveKind kind{};
  uint64_t bytes = 0;
  uint32_t peer = 0;
};

// The calling thread's Python stack, or 0.
uint64_t CallSite();

// Records that this process is a member, and has arrived at the making of the group.
Ticket BeginJoin(const GroupsLock&, const GroupRecord& group, uint64_t stack);
// From now on, calls on `handle` are this group's.
void BindGroup(const GroupsLock&, const void* handle, const GroupRecord& group);
Group* FindGroup(const GroupsLock&, const void* handle);
Group ForgetGroup(const GroupsLock&, const void* handle);

// Counts and numbers a call. The ticket is empty if the group is unknown.
ArrivalRecord NumberCall(const GroupsLock&, const void* handle, const Transfer& transfer, uint64_t stack);

// These ignore an empty ticket.
void RecordArrival(const ArrivalRecord& arrival, uint64_t time_ns);
void RecordQueued(const GroupsLock&, Ticket ticket, bool queued);
void RecordCompletion(const GroupsLock&, Ticket ticket, const Outcome& outcome = {});

// From any thread, whether it has a slot or not.
void CountForProcess(const GroupsLock&, wire::Counter counter, uint64_t amount);

}  // namespace stallwatch::shim
