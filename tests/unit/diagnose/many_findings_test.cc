// A run can have any number of findings. The newest error must come through, in bounded memory.
#include <algorithm>

#include "collector/diagnose/catalog.h"
#include "collector/diagnose/joined_analysis.h"
#include "collector/ledger/coverage.h"
#include "tests/unit/catch.h"
#include "tests/unit/diagnose/script.h"

namespace stallwatch {
namespace {

using Texts = std::vector<std::string>;

constexpr size_t kLimit = Tracker::kMaxOfEachSeverity;
constexpr Detector kDetector{Pace::kUrgent};

Finding Event(Severity severity, size_t subject, double lost_s = 1) {
  return {.id = severity == Severity::kError ? catalog::kProcessDied.id : catalog::kMemoryGrowth.id,
          .kind = Finding::Kind::kEvent,
          .severity = severity,
          .subject = std::to_string(subject),
          .lost_s = lost_s};
}

bool Has(const std::vector<Finding>& findings, const Finding& wanted) {
  return std::ranges::any_of(
      findings, [&](const Finding& each) { return each.id == wanted.id && each.subject == wanted.subject; });
}

struct Checkups {
  // Returns the findings that were alerted.
  std::vector<Finding> Report(std::vector<Finding> reports) {
    tracker.Update(timeline, kDetector, std::move(reports), /*conclusive=*/false);
    tracker.Announce(timeline, /*conclusive=*/false);
    std::vector<Finding> alerted;
    for (Notice& notice : tracker.TakeNotices()) alerted.push_back(std::move(notice.finding));
    return alerted;
  }
  std::vector<Finding> Findings() const { return tracker.Findings(timeline); }

  Timeline timeline{StepRange()};
  Tracker tracker;
};

void AddSlowStepAtLine(Script& run, int line) {
  pb::Stack& stack = *run.Next().mutable_stack();
  stack.set_id(line + 1);
  stack.add_frame_indexes(line);
  pb::Frame& frame = *stack.add_frames();
  frame.set_file("train.py");
  frame.set_line(line);
  run.Steps(60, {{pb::PHASE_FORWARD, 100}, {pb::PHASE_BACKWARD, 200}});
  pb::Sample& sample = *run.Next().mutable_sample();
  sample.set_stack(line + 1);
  sample.set_phase(pb::PHASE_FORWARD);
  sample.set_weight_us(9'000'000);
  run.Steps(1, {{pb::PHASE_FORWARD, 1600}, {pb::PHASE_BACKWARD, 200}});
}

TEST_CASE("a hang is alerted and listed after more slow steps than are kept") {
  Script run;
  for (size_t index = 0; index < kLimit + 10; ++index) AddSlowStepAtLine(run, kPhaseCount + index);
  run.Steps(60, {{pb::PHASE_FORWARD, 100}, {pb::PHASE_BACKWARD, 200}});
  CHECK(std::ranges::count(run.Alerts(), "warning[slow-step]") == kLimit + 10);
  run.Pass(20 * kSecond, /*computing=*/false);
  CHECK(run.Alerts() == Texts{"error[stuck-step]"});
  const std::vector<Finding> findings = run.Findings();
  CHECK(findings.size() == kLimit + 1);
  // This is what the killer of stuck jobs looks for.
  CHECK((findings.at(0).id == catalog::kStuckStep.id && findings.at(0).open && findings.at(0).lost_s >= 10));
}

TEST_CASE("a fatal CUDA error is alerted after any number that the job got over") {
  constexpr int kInvalidValue = 1;
  constexpr int kIllegalAddress = 700;
  Script run;
  for (int count = 0; count < 600; ++count) run.Next().mutable_cuda_error()->set_code(kInvalidValue);
  run.Next().mutable_cuda_error()->set_code(kIllegalAddress);
  run.Pass(kSecond, /*computing=*/false);
  CHECK(run.Alerts() == Texts{"error[cuda-error]"});
}

TEST_CASE("each of many findings is alerted, the newest error is kept, and the rest are counted") {
  const Severity earlier = GENERATE(Severity::kWarning, Severity::kError);
  Checkups run;
  size_t alerts = 0;
  for (size_t index = 0; index < 2 * kLimit; ++index) alerts += run.Report({Event(earlier, index)}).size();
  CHECK(alerts == 2 * kLimit);
  const Finding error = Event(Severity::kError, 9999, /*lost_s=*/0);
  CHECK(Has(run.Report({error}), error));
  run.Report({});
  CHECK(Has(run.Findings(), error));
  CHECK(run.Findings().size() <= kLimit + 1);
  CHECK(run.Findings().size() + run.tracker.dropped() == 2 * kLimit + 1);
}

TEST_CASE("later warnings push out neither an error nor the costliest warning") {
  Checkups run;
  const Finding error = Event(Severity::kError, 0, /*lost_s=*/0);
  const Finding costly = Event(Severity::kWarning, 9999, /*lost_s=*/50);
  run.Report({error, costly});
  for (size_t index = 0; index < 2 * kLimit; ++index) run.Report({Event(Severity::kWarning, index)});
  CHECK(Has(run.Findings(), error));
  CHECK(Has(run.Findings(), costly));
}

TEST_CASE("too many warnings at one time are counted once, alerted once, and leave room for an error") {
  Checkups run;
  std::vector<Finding> reports;
  reports.reserve(kLimit + 6);
  for (size_t index = 0; index < kLimit + 5; ++index) reports.push_back(Event(Severity::kWarning, index));
  CHECK(run.Report(reports).size() == kLimit);
  CHECK(run.Report(reports).empty());
  reports.push_back(Event(Severity::kError, 0));
  CHECK(run.Report(reports).size() == 1);
  CHECK(run.tracker.dropped() == 5);
}

TEST_CASE("an effect is not alerted when the finding that explained it is dropped") {
  Checkups run;
  Finding cause = Event(Severity::kError, 0);
  cause.id = catalog::kCudaError.id;
  CHECK(run.Report({cause, Event(Severity::kError, 0)}).size() == 1);
  size_t alerts = 0;
  for (size_t attempt = 1; attempt <= kLimit + 2; ++attempt) {
    Finding later = Event(Severity::kError, 0);
    later.attempt = attempt;
    alerts += run.Report({later}).size();
  }
  CHECK(alerts == kLimit + 2);
}

struct Reader {
  Reader() {
    pb::Record record;
    record.mutable_run()->set_has_findings(true);
    analysis.Add(record);
  }
  void Add(const pb::Finding& finding) {
    pb::Record record;
    *record.mutable_finding() = finding;
    analysis.Add(record);
  }

  Analysis analysis{Analysis::Source::kTrace};
};

TEST_CASE("a trace's last error is read after any number of findings, and the rest are said to be missing") {
  Reader reader;
  for (uint32_t number = 1; number <= 1100; ++number) {
    Finding finding = Event(number < 1100 ? Severity::kWarning : Severity::kError, number);
    finding.number = finding.attempt = number;
    reader.Add(finding.ToRecord());
  }
  const std::vector<Finding> findings = reader.analysis.Findings();
  CHECK(findings.size() == 1024);
  CHECK(findings.at(0).severity == Severity::kError);
  CHECK(BlindSpots(reader.analysis.timeline()) ==
        Texts{"there were too many findings to keep, so this leaves out 76 older or smaller findings"});
}

TEST_CASE("dropped findings are counted live, and a trace's count is read") {
  JoinedAnalysis writer;
  pb::Record record = NewRecord(1, kSecond);
  record.mutable_process_info();
  writer.Add(record);
  record.mutable_checkup();
  for (size_t index = 0; index < kLimit + 3; ++index) {
    writer.SetHostFindings({Event(Severity::kWarning, index)});
    writer.Add(record);
  }
  CHECK(writer.timeline().dropped_findings() == 3);
  record.set_dropped_findings(3);
  Reader reader;
  reader.analysis.Add(record);
  CHECK(reader.analysis.timeline().dropped_findings() == 3);
}

}  // namespace
}  // namespace stallwatch
