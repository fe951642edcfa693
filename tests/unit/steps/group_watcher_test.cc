#include "collector/steps/group_watcher.h"

#include "collector/base/phases.h"
#include "tests/unit/catch.h"

namespace stallwatch {
namespace {

class Watched {
 public:
  explicit Watched(bool is_nccl) {
    pb::Record record = NewRecord(1, 0);
    record.mutable_group()->set_is_nccl(is_nccl);
    watcher.Take(record);
  }

  void Arrive(uint64_t ticket, uint64_t time_ms) {
    pb::Record record = NewRecord(1, time_ms * kMillisecond);
    record.mutable_collective()->set_ticket(ticket);
    record.mutable_collective()->set_sequence(ticket);
    watcher.Take(record);
  }

  void Complete(uint64_t ticket, uint64_t time_ms, bool failed = false) {
    pb::Record record = NewRecord(1, time_ms * kMillisecond);
    record.mutable_collective()->set_ticket(ticket);
    record.mutable_collective()->set_completed(true);
    record.mutable_collective()->set_failed(failed);
    watcher.Take(record);
  }

  std::vector<uint64_t> UnfinishedAt(uint64_t time_ms) {
    watcher.Pulse(time_ms * kMillisecond);
    std::vector<uint64_t> sequences;
    for (const pb::Collective& call : state.unfinished()) sequences.push_back(call.sequence());
    return sequences;
  }

  std::vector<pb::Collective> completed;
  pb::GroupStates::State state;
  GroupWatcher watcher{1, [this](const pb::Record& record) {
                         if (record.has_collective()) completed.push_back(record.collective());
                         if (record.has_group_states()) state = record.group_states().groups(0);
                       }};
};

using Sequences = std::vector<uint64_t>;

TEST_CASE("a call is unfinished only once it has been open for long, and until it ends") {
  Watched group(/*is_nccl=*/false);
  group.Arrive(1, 1000);
  CHECK(group.UnfinishedAt(1100).empty());
  CHECK(group.UnfinishedAt(3000) == Sequences{1});
  group.Complete(1, 3200);
  CHECK(group.UnfinishedAt(3500).empty());
  CHECK(group.state.arrived() == 1);
  CHECK(group.completed.at(0).duration_ns() == 2200 * kMillisecond);
}

TEST_CASE("a completion stands for earlier calls under NCCL, and not under Gloo") {
  const bool is_nccl = GENERATE(true, false);
  Watched group(is_nccl);
  for (const uint64_t ticket : {1, 2, 3}) group.Arrive(ticket, 1000);
  group.Complete(2, 1100);
  CHECK(group.UnfinishedAt(3000) == (is_nccl ? Sequences{3} : Sequences{1, 3}));
}

TEST_CASE("a completion that is read before its arrival still ends the call") {
  Watched group(/*is_nccl=*/false);
  group.Complete(1, 1005);
  group.Arrive(1, 1000);
  CHECK(group.UnfinishedAt(3000).empty());
  CHECK(group.completed.at(0).duration_ns() == 5 * kMillisecond);
}

TEST_CASE("a failed call is unfinished at once, and stays so") {
  Watched group(/*is_nccl=*/true);
  group.Arrive(1, 1000);
  group.Complete(1, 1001, /*failed=*/true);
  CHECK(group.UnfinishedAt(1002) == Sequences{1});
  group.Arrive(2, 1003);
  group.Complete(2, 1004);
  CHECK(group.UnfinishedAt(1005) == Sequences{1});
}

TEST_CASE("after the first calls, the trace gets only the longest of each pulse") {
  Watched group(/*is_nccl=*/false);
  for (uint64_t ticket = 1; ticket <= 2000; ++ticket) {
    group.Arrive(ticket, 1000);
    group.Complete(ticket, ticket == 1500 ? 1400 : 1001);
    if (ticket % 1000 == 0) group.UnfinishedAt(1500);
  }
  CHECK(group.completed.size() == 1006);
  CHECK(std::ranges::count(group.completed, 1500, &pb::Collective::sequence) == 1);
}

}  // namespace
}  // namespace stallwatch
