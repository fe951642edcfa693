// Each failure prints its seed.
#include <random>
#include <set>

#include "collector/diagnose/analysis.h"
#include "collector/knowledge/code_places.h"
#include "collector/render/json_report.h"
#include "collector/steps/step_assembler.h"
#include "collector/trace/trace_reader.h"
#include "collector/trace/trace_writer.h"
#include "tests/unit/catch.h"
#include "tests/unit/scratch.h"
#include "tests/unit/steps/random_job.h"

namespace stallwatch {
namespace {

using Records = std::vector<pb::Record>;

// With samples among the boundaries, since those cut spans too.
Records Assemble(const Records& boundaries, uint64_t seed, uint64_t end_ns) {
  std::mt19937_64 random(seed);
  Records steps;
  StepAssembler assembler(1, kRandomJobStartNs, [&](const pb::Record& record) { steps.push_back(record); });
  for (const pb::Record& record : boundaries) {
    const uint32_t activities = random() & (kCompiling | kStartingLoader | kRecomputing);
    if (random() % 8 == 0) assembler.splitter().AddSample(record.time_ns() - random() % 1000, activities, 1);
    assembler.AddBoundary(record.time_ns(), record.boundary());
  }
  assembler.Finish(end_ns, /*clean=*/seed % 2 == 0);
  return steps;
}

uint64_t SumOfCounts(const Records& records) {
  uint64_t sum = 0;
  for (const pb::Record& record : records) {
    for (const pb::Count& count : record.has_step() ? record.step().counts() : record.boundary().counts()) {
      sum += count.value();
    }
  }
  return sum;
}

// Each step begins where the one before it ended, and its spans tell the same as its totals.
bool TileTheTime(const Records& steps, uint64_t end_ns) {
  uint64_t time_ns = kRandomJobStartNs;
  for (const pb::Record& record : steps) {
    const PhaseTimes times = ToPhaseTimes(record.step().phase_ns());
    PhaseTimes spans{};
    for (const uint64_t packed : record.step().spans()) {
      spans[PhaseSpan::Unpack(packed).phase] += PhaseSpan::Unpack(packed).duration_ns;
    }
    time_ns += Total(times);
    if (time_ns != record.time_ns() || (!record.step().spans().empty() && spans != times)) return false;
  }
  return time_ns == end_ns;
}

std::string Report(Analysis& analysis) {
  analysis.Finish();
  return JsonReport(analysis.timeline(), analysis.timeline().CurrentRanks(), analysis.Findings(), {});
}

void WriteTrace(const Records& records, uint64_t seed, const std::filesystem::path& path) {
  std::mt19937_64 random(seed);
  TraceWriter writer;
  REQUIRE(writer.Open(path).ok());
  for (const pb::Record& record : records) {
    writer.Add(record);
    if (random() % 16 == 0) REQUIRE(writer.Flush().ok());
  }
  REQUIRE(writer.Flush().ok());
}

TEST_CASE("for any boundaries, the phases add up to the wall time and no count is lost") {
  for (uint64_t seed = 0; seed < 200; ++seed) {
    CAPTURE(seed);
    const Records boundaries = ArbitraryBoundaries(seed, seed % 50 == 0 ? 6000 : 1 + static_cast<int>(seed));
    const uint64_t end_ns = boundaries.back().time_ns() + seed;
    const Records steps = Assemble(boundaries, seed, end_ns);
    CHECK(TileTheTime(steps, end_ns));
    CHECK(SumOfCounts(steps) == SumOfCounts(boundaries));
  }
}

TEST_CASE("a loop has as many steps as updates, whatever else it does") {
  for (uint64_t seed = 0; seed < 50; ++seed) {
    CAPTURE(seed);
    const Records boundaries = LoopBoundaries(seed, 20);
    const Records steps = Assemble(boundaries, seed, boundaries.back().time_ns());
    CHECK(TileTheTime(steps, boundaries.back().time_ns()));
    CHECK(steps.size() == 20 + 1);
    CHECK(steps.back().step().unfinished());
  }
}

TEST_CASE("a written trace gives the report that the live records gave") {
  std::set<std::string> found;
  for (uint64_t seed = 0; seed < 40; ++seed) {
    CAPTURE(seed);
    const Scratch scratch;
    const Records records = RandomJob(seed, 40);
    Analysis live;
    for (const pb::Record& record : records) {
      live.Add(record);
      live.TakeNotices();
    }
    WriteTrace(records, seed, scratch / "trace.swt");
    Analysis offline;
    CHECK(ReadTrace(scratch / "trace.swt", [&](const pb::Record& record) { offline.Add(record); })
              .value()
              .empty());
    CHECK(Report(offline) == Report(live));
    for (const Finding& finding : live.Findings()) found.emplace(finding.id);
  }
  // Else the reports might be equal for having nothing to say.
  for (const char* id : {"slow-backward", "data-starved", "stuck-step", "process-died"}) {
    CAPTURE(id);
    CHECK(found.contains(id));
  }
}

TEST_CASE("every prefix of a trace gives the report of the records that it holds") {
  for (uint64_t seed = 0; seed < 4; ++seed) {
    const Scratch scratch;
    const Records records = RandomJob(seed, 6);
    WriteTrace(records, seed, scratch / "trace.swt");
    const std::string whole = ReadBytes(scratch / "trace.swt");
    size_t held = 0;
    for (size_t size = 0; size <= whole.size(); ++size) {
      CAPTURE(seed, size);
      Records read;
      const auto result = ReadTrace(WriteBytes(scratch / "cut.swt", whole.substr(0, size)),
                                    [&](const pb::Record& record) { read.push_back(record); });
      REQUIRE((result.ok() || held == 0));  // only a cut within the first chunk is an error
      REQUIRE(read.size() >= held);
      if (held == read.size()) continue;
      held = read.size();
      Analysis live;
      Analysis offline;
      for (size_t index = 0; index < held; ++index) {
        live.Add(records[index]);
        offline.Add(read[index]);
      }
      CHECK(Report(offline) == Report(live));
    }
    CHECK(held == records.size());
  }
}

}  // namespace
}  // namespace stallwatch
