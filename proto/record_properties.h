// The one table of what the collector must know about each kind of record in order to pass it along: how long
// it is kept, who gets it, and which of its fields hold ids or text.
//
// A mistake here fails silently. A stack id that is not listed shows the wrong line once two hosts' traces
// are joined, and text that is not listed keeps its secrets. So the table does not compile while a kind of
// record is missing, and tests/unit/proto holds each row's fields to the schema.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "proto/records.pb.h"
#include "proto/secrets/search.h"

namespace stallwatch {

// Each function is given the id that a field holds, and returns the id that it is to hold.
struct IdChanges {
  std::function<uint64_t(uint64_t)> stack = std::identity();
  std::function<uint32_t(uint32_t)> kernel = std::identity();
};

using TextVisitor = std::function<void(std::string* text, TextKind kind)>;

struct RecordProperties {
  enum Flag : uint32_t {
    // No later record depends on this one, so a trace that has reached its size cap may drop it.
    kDetail = 1 << 0,
    // A process states this once, perhaps before it is known to be a rank, and a forked child inherits it.
    kFact = 1 << 1,
    // A server needs this to compare the ranks of several hosts.
    kForServer = 1 << 2,
    // The shim writes this. The collector drops any other kind that it finds in a ring.
    kFromShim = 1 << 3,
  };

  bool Has(Flag flag) const { return (flags & flag) != 0; }

  uint32_t flags = 0;
  // Each of these is null if the record has no such field.
  void (*change_ids)(pb::Record&, const IdChanges&) = nullptr;
  void (*visit_texts)(pb::Record&, const TextVisitor&) = nullptr;
};

RecordProperties PropertiesOf(const pb::Record& record);

// Changes every field of `record` that refers to a stack or a kernel. The records that define those are left
// alone.
void ChangeIds(pb::Record& record, const IdChanges& changes);

}  // namespace stallwatch
