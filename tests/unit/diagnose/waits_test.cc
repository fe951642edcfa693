// Who is blamed when the ranks of a made-up job fall silent.
#include <absl/strings/str_join.h>

#include <map>
#include <set>

#include "collector/base/record_sink.h"
#include "collector/diagnose/analysis.h"
#include "collector/live/stuck_killer.h"
#include "tests/unit/catch.h"

namespace stallwatch {
namespace {

using Call = pb::Collective;
using Texts = std::vector<std::string>;

class SilentJob {
 public:
  // `groups` gives each group's ranks, by its id.
  SilentJob(uint32_t size, const std::map<uint64_t, std::vector<uint32_t>>& groups) : pulses_(size) {
    for (uint32_t rank = 0; rank < size; ++rank) {
      pb::Record record = NewRecord(rank + 1, kSecond);
      record.mutable_process_info()->set_rank(rank);
      record.mutable_process_info()->set_world_size(size);
      analysis_.Add(record);
      record.mutable_step()->add_phase_ns(kSecond);
      for (int step = 0; step < 3; ++step) analysis_.Add(record);
      pulses_[rank].set_wait(pb::WAIT_LOCK);
    }
    for (const auto& [id, ranks] : groups) {
      for (uint32_t position = 0; position < ranks.size(); ++position) {
        pb::Record record = NewRecord(ranks[position] + 1, kSecond);
        record.mutable_group()->set_id(id);
        record.mutable_group()->set_size(ranks.size());
        record.mutable_group()->set_position(position);
        analysis_.Add(record);
      }
    }
  }

  void Wait(uint32_t rank, uint64_t group, Call::Kind kind = Call::ALL_REDUCE, uint32_t peer = 0) {
    pb::Record record = NewRecord(rank + 1, kSecond);
    pb::GroupStates::State& state = *record.mutable_group_states()->add_groups();
    state.set_group(group);
    Call& call = *state.add_unfinished();
    call.set_group(group);
    call.set_sequence(1);
    call.set_kind(kind);
    call.set_peer(peer);
    analysis_.Add(record);
    pulses_[rank].set_wait(pb::WAIT_COLLECTIVE);
  }

  void Compute(uint32_t rank) {
    pulses_[rank].clear_wait();
    pulses_[rank].set_cpu_ns(kInterval);
    pulses_[rank].set_stack_changed(true);
  }

  // "error[id] 1,2", in order, over that many seconds.
  Texts AlertsWithin(uint64_t seconds) {
    Texts alerts;
    for (uint64_t time_ns = kSecond; time_ns <= (1 + seconds) * kSecond; time_ns += kInterval) {
      for (uint32_t rank = 0; rank < pulses_.size(); ++rank) {
        pb::Record record = NewRecord(rank + 1, time_ns);
        *record.mutable_pulse() = pulses_[rank];
        analysis_.Add(record);
      }
      pb::Record checkup = NewRecord(0, time_ns);
      checkup.mutable_checkup();
      analysis_.Add(checkup);
      for (const auto& [change, finding] : analysis_.TakeNotices()) {
        if (change != Notice::kBegan) continue;
        alerts.push_back(std::string(SeverityName(finding.severity)) + "[" + finding.id + "] " +
                         absl::StrJoin(finding.ranks, ","));
      }
    }
    return alerts;
  }

  // The ranks that `--kill-stuck` would end now.
  std::set<uint32_t> Ended(double after_s) const {
    std::set<uint32_t> numbers;
    for (const Rank* rank : RanksToEnd(analysis_.timeline(), analysis_.Findings(), after_s))
      numbers.insert(rank->number());
    return numbers;
  }

 private:
  static constexpr uint64_t kInterval = 500 * kMillisecond;

  Analysis analysis_;
  std::vector<pb::Pulse> pulses_;
};

TEST_CASE("a chain of waits through two kinds of group leads to its root") {
  SilentJob job(4, {{10, {0, 1}}, {11, {2, 3}}, {20, {0, 2}}, {21, {1, 3}}});
  job.Wait(0, 20);
  job.Wait(2, 11);
  job.Wait(1, 10);
  CHECK(job.AlertsWithin(13) == Texts{"error[stuck-step] 3"});
}

TEST_CASE("the stuck rank and those that wait for it are ended, after the time given, and no others") {
  SilentJob job(4, {{1, {0, 1}}, {2, {2, 3}}});
  job.Wait(0, 1);
  job.Compute(2);
  job.Compute(3);
  job.AlertsWithin(20);
  CHECK(job.Ended(15) == std::set<uint32_t>{0, 1});
  CHECK(job.Ended(30).empty());
}

TEST_CASE("a short wait is no finding") {
  SilentJob job(2, {{1, {0, 1}}});
  job.Wait(0, 1);
  CHECK(job.AlertsWithin(8).empty());
}

TEST_CASE("a receive waits for its peer alone") {
  SilentJob job(3, {{1, {0, 1, 2}}});
  job.Wait(2, 1, Call::RECEIVE, 1);
  job.Wait(1, 1, Call::RECEIVE, 0);
  CHECK(job.AlertsWithin(13) == Texts{"error[stuck-step] 0"});
}

TEST_CASE("the rank that makes another call than the rest is the mismatch") {
  SilentJob job(3, {{1, {0, 1, 2}}});
  job.Wait(0, 1);
  job.Wait(1, 1, Call::BARRIER);
  job.Wait(2, 1);
  CHECK(job.AlertsWithin(13) == Texts{"error[rank-mismatch] 1"});
}

TEST_CASE("a deadlock across groups names those in it, and not who waits for them") {
  SilentJob job(3, {{1, {0, 1}}, {2, {0, 1}}, {3, {1, 2}}});
  job.Wait(0, 1);
  job.Wait(1, 2);
  job.Wait(2, 3);
  CHECK(job.AlertsWithin(13) == Texts{"error[rank-mismatch] 0,1"});
}

TEST_CASE("a collective that lacks nobody is stuck on all its ranks") {
  SilentJob job(2, {{1, {0, 1}}});
  job.Wait(0, 1);
  job.Wait(1, 1);
  CHECK(job.AlertsWithin(13) == Texts{"error[stuck-step] 0,1"});
}

TEST_CASE("a busy rank is a note, and a warning only as the others near their time limit") {
  SilentJob job(2, {{1, {0, 1}}});
  job.Wait(0, 1);
  job.Compute(1);
  const auto [seconds, last] =
      GENERATE(table<uint64_t, std::string>({{280, "note[straggler] 1"}, {320, "warning[straggler] 1"}}));
  const Texts alerts = job.AlertsWithin(seconds);
  REQUIRE_FALSE(alerts.empty());
  CHECK(alerts.back() == last);
}

}  // namespace
}  // namespace stallwatch
