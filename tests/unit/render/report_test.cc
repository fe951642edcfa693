#include <random>

#include "collector/base/record_sink.h"
#include "collector/render/diff.h"
#include "collector/render/html/html_report.h"
#include "collector/trace/trace_writer.h"
#include "tests/unit/catch.h"
#include "tests/unit/scratch.h"

namespace stallwatch {
namespace {

pb::Step StepOf(uint64_t forward_ns, uint64_t peer_wait_ns = 0) {
  pb::Step step;
  step.mutable_phase_ns()->Resize(kPhaseCount, 0);
  step.set_phase_ns(pb::PHASE_FORWARD, forward_ns);
  step.set_phase_ns(pb::PHASE_BACKWARD, peer_wait_ns);
  pb::Count& wait = *step.add_counts();
  wait.set_counter(pb::WAIT_COLLECTIVE);
  wait.set_phase(pb::PHASE_BACKWARD);
  wait.set_value(peer_wait_ns);
  return step;
}

// Makes a run of 200 steps, in which forward takes `forward_ms`, give or take 30%.
class MadeUpRun : public RunData {
 public:
  MadeUpRun(int seed, double forward_ms, uint32_t ranks = 1, uint64_t peer_wait_ms = 0) {
    const Scratch scratch;
    TraceWriter writer;
    std::mt19937 random(seed);
    for (uint32_t rank = 0; rank < ranks; ++rank) {
      pb::Record record = NewRecord(rank + 1, 0);
      record.mutable_process_info()->set_rank(rank);
      writer.Add(record);
      for (int step = 0; step < 200; ++step) {
        const double jitter = std::uniform_real_distribution(0.7, 1.3)(random);
        *record.mutable_step() = StepOf(forward_ms * jitter * kMillisecond, peer_wait_ms * kMillisecond);
        writer.Add(record);
      }
    }
    REQUIRE(writer.Open(scratch / "trace.swt").ok());
    REQUIRE(Read({.files = {scratch / "trace.swt"}}).ok());
  }
};

TEST_CASE("a series keeps its totals, percentiles and slowest steps in bounded memory") {
  StepSeries series;
  for (uint64_t number = 1; number <= 10000; ++number) {
    series.Add(number, StepOf(number == 77 ? kSecond : number * kMicrosecond), /*is_steady=*/true, false);
  }
  CHECK(series.PercentileNs(0.5) == Approx(5000 * kMicrosecond).epsilon(0.004));
  CHECK(series.PercentileNs(0.99) == Approx(9900 * kMicrosecond).epsilon(0.004));
  CHECK(series.PercentileNs(1) == kSecond);
  CHECK(series.slowest()[0].number == 77);
  CHECK(series.slowest()[1].number == 10000);
  CHECK(series.buckets().size() <= StepSeries::kMaxBuckets);
  StepSeries::Bucket all;
  for (const StepSeries::Bucket& bucket : series.buckets()) all.Add(bucket);
  CHECK(Total(all.phase_ns) == (10000 * 10001 / 2 - 77) * kMicrosecond + kSecond);
}

std::vector<Section> Diff(const RunData& before, const RunData& after) {
  return DiffSections(before, after, RunChanges(before, after));
}

TEST_CASE("diff tells a change from noise") {
  const int seed = GENERATE(range(1, 11));
  const MadeUpRun before(seed, 100);
  CHECK_THAT(Diff(before, MadeUpRun(seed + 100, 100))[0].title, HasText("the noise"));
  CHECK_THAT(Diff(before, MadeUpRun(seed + 100, 115))[0].title, HasText("slower than A's ("));
}

TEST_CASE("diff blames communication where a second rank did not help") {
  const Section scaling = Diff(MadeUpRun(1, 100), MadeUpRun(1, 100, 2, 100))[1];
  CHECK(scaling.title == "From 1 rank to 2");
  REQUIRE(scaling.lines.size() == 2);
  CHECK_THAT(scaling.lines[0], HasText("the samples a second of an ideal 2.00x"));
  CHECK(std::stod(scaling.lines[0]) == Approx(1).epsilon(0.02));
  CHECK_THAT(scaling.lines[1], HasText("100 ms of each step (50%) is communication"));
  CHECK(Diff(MadeUpRun(1, 100), MadeUpRun(1, 100, 2, 5))[1].lines.size() == 1);
}

TEST_CASE("the page stays small with many ranks") {
  const std::string page = HtmlReport(MadeUpRun(1, 100, 300));
  CHECK_THAT(page, HasText("the 32 of 300 ranks"));
  CHECK(page.size() < 2 << 20);
}

TEST_CASE("a job's text stays text in every form") {
  const Section section{"", {"<b>*a*\n"}, {{{"", Table::kCode}}, {{"`x|<i>\x1b"}}}};
  CHECK(ToText(section) == "  <b>*a*\\x0a\n  `x|<i>\\x1b\n");
  CHECK(ToMarkdown(section) == "- \\<b\\>\\*a\\*\\\\x0a\n\n|  |\n|---|\n| `` `x\\|<i>\\x1b `` |\n");
  CHECK_THAT(ToHtml(section), HasText("<p>&lt;b&gt;*a*\\x0a</p>") && HasText("`x|&lt;i&gt;\\x1b</td>"));
}

}  // namespace
}  // namespace stallwatch
