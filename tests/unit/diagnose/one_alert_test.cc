// One problem is one finding, whether its cause or its effect shows first.
#include "collector/base/record_sink.h"
#include "collector/diagnose/catalog.h"
#include "collector/diagnose/tracker.h"
#include "tests/unit/catch.h"

namespace stallwatch {
namespace {

using Ids = std::vector<std::string>;

Finding Warning(std::string_view name, std::vector<uint32_t> ranks) {
  return {.id = std::string(name), .ranks = std::move(ranks), .first_step = 2, .last_step = 20, .lost_s = 1};
}

class TwoRanks {
 public:
  TwoRanks() {
    for (uint32_t rank = 0; rank < 2; ++rank) {
      pb::Record record = NewRecord(rank + 1, kSecond);
      record.mutable_process_info()->set_rank(rank);
      timeline_.Add(record);
      record.mutable_group()->set_size(2);
      record.mutable_group()->set_position(rank);
      timeline_.Add(record);
    }
  }

  Ids AlertsIn(int checkups, const std::vector<Finding>& reports, bool conclusive = false) {
    static constexpr Detector kDetector{Pace::kUrgent};
    for (; checkups > 0; --checkups) {
      tracker_.Update(timeline_, kDetector, reports, conclusive);
      tracker_.Announce(timeline_, conclusive);
    }
    Ids alerts;
    for (const Notice& notice : tracker_.TakeNotices()) alerts.push_back(notice.finding.id);
    return alerts;
  }

  size_t CountInReport() const { return tracker_.Findings(timeline_).size(); }
  std::string FirstInReport() const { return tracker_.Findings(timeline_).front().id; }

 private:
  Timeline timeline_;
  Tracker tracker_;
};

TEST_CASE("a rank's own finding waits a little for the straggler that explains it") {
  TwoRanks job;
  const Finding own = Warning(catalog::kLoopOverhead.id, {1});
  CHECK(job.AlertsIn(4, {own}).empty());
  CHECK(job.AlertsIn(20, {own, Warning(catalog::kStraggler.id, {1})}) == Ids{"straggler"});
}

TEST_CASE("a straggler whose cause has been alerted leads the report, and is not alerted again") {
  TwoRanks job;
  const Finding own = Warning(catalog::kLoopOverhead.id, {1});
  CHECK(job.AlertsIn(20, {own}) == Ids{"loop-overhead"});
  CHECK(job.AlertsIn(20, {own, Warning(catalog::kStraggler.id, {1})}).empty());
  CHECK(job.FirstInReport() == "straggler");
  CHECK(job.AlertsIn(20, {}) == Ids{"loop-overhead"});  // its end
}

TEST_CASE("a finding about all ranks does not wait, and does not silence a later straggler") {
  TwoRanks job;
  const Finding all = Warning(catalog::kDataStarved.id, {0, 1});
  CHECK(job.AlertsIn(1, {all}) == Ids{"data-starved"});
  CHECK(job.AlertsIn(1, {all, Warning(catalog::kStraggler.id, {1})}) == Ids{"straggler"});
}

TEST_CASE("a sink whose cause is named later has not ended, and is listed once") {
  TwoRanks job;
  Finding sink = Warning(catalog::kTimeSink.id, {0, 1});
  Finding named = Warning(catalog::kLoopOverhead.id, {0, 1});
  sink.unclaimed = KindOfTime{Account::kPython, pb::PHASE_OTHER};
  sink.location = named.location = pb::Frame();
  CHECK(job.AlertsIn(1, {sink}) == Ids{"time-sink"});
  SECTION("if it is named for all of its steps") {
    CHECK(job.AlertsIn(20, {named}) == Ids{"loop-overhead"});
    CHECK(job.CountInReport() == 1);
    CHECK(job.FirstInReport() == "loop-overhead");
    CHECK(job.AlertsIn(20, {}) == Ids{"time-sink", "loop-overhead"});  // their ends
  }
  SECTION("but stays listed for its earlier steps") {
    named.first_step = 15;
    CHECK(job.AlertsIn(20, {named}) == Ids{"loop-overhead"});
    CHECK(job.CountInReport() == 2);
  }
}

TEST_CASE("nothing waits when the job has ended") {
  CHECK(TwoRanks().AlertsIn(1, {Warning(catalog::kGcPause.id, {0})}, /*conclusive=*/true) == Ids{"gc-pause"});
}

}  // namespace
}  // namespace stallwatch
