#include "tests/unit/catch.h"
#include "tests/unit/diagnose/script.h"

namespace stallwatch {
namespace {

using Texts = std::vector<std::string>;

// A step of 100 ms, and `more` in one phase.
Script::Milliseconds Step(pb::Phase phase = pb::PHASE_DATA, uint64_t more = 0) {
  Script::Milliseconds step = {{pb::PHASE_FORWARD, 30}, {pb::PHASE_BACKWARD, 60}, {pb::PHASE_OPTIMIZER, 10}};
  step[phase] += more;
  return step;
}

TEST_CASE("a lasting slowness is nothing, a note or a warning by its share") {
  const auto [wait_ms, severity] =
      GENERATE(table<uint64_t, std::string>({{8, ""}, {15, "note"}, {24, "note"}, {26, "warning"}}));
  Script run;
  run.Steps(100, Step(pb::PHASE_DATA, wait_ms));
  CHECK(run.Alerts().size() == (severity == "warning" ? 1 : 0));
  const std::vector<Finding> findings = run.Findings();
  CHECK((findings.empty() ? "" : SeverityName(findings.front().severity)) == severity);
}

TEST_CASE("the cost of a lasting slowness adds up over windows, and gives the gain") {
  Script run;
  run.Steps(1000, Step(pb::PHASE_DATA, 100));
  const Finding finding = run.Findings().at(0);
  CHECK(finding.lost_s == Approx(100));
  CHECK(finding.speedup == Approx(2));
  CHECK(finding.first_step == 2);
  CHECK(finding.last_step == 1001);
  CHECK(finding.location->line() == pb::PHASE_DATA);
}

TEST_CASE("a lasting slowness is alerted when it begins, gets much worse and ends, and not in between") {
  Script run;
  run.Steps(200, Step(pb::PHASE_DATA, 50));
  CHECK(run.Alerts() == Texts{"warning[data-starved]"});
  run.Steps(100, Step(pb::PHASE_DATA, 70));
  CHECK(run.Alerts().empty());
  run.Steps(100, Step(pb::PHASE_DATA, 200));
  CHECK(run.Alerts() == Texts{"worse[data-starved]"});
  run.Steps(300, Step());
  CHECK(run.Alerts() == Texts{"ended[data-starved]"});
}

TEST_CASE("a sink that computes promises the same gain where the job waits for a core") {
  Script run;
  run.pulse.set_run_queue_ns(GENERATE(0, 100) * kMillisecond);
  for (int step = 0; step < 100; ++step) {
    run.in_operator = step % 4 == 0 ? pb::OPERATOR_INSIDE : pb::OPERATOR_OUTSIDE;
    run.Steps(1, {{pb::PHASE_FORWARD, 100}});
  }
  const std::vector<Finding> findings = run.Findings();
  const auto sink = std::ranges::find(findings, "time-sink", &Finding::id);
  REQUIRE(sink != findings.end());
  CHECK(sink->speedup == Approx(4).epsilon(0.05));
}

TEST_CASE("too few steps, too little time and two bad batches are no lasting slowness") {
  Script few;
  few.Steps(4, Step(pb::PHASE_DATA, 900));
  CHECK(few.Findings().empty());
  Script brief;
  brief.Steps(9, Step(pb::PHASE_DATA, 100));
  CHECK(brief.Findings().empty());
  Script unlucky;
  unlucky.Steps(10, Step());
  unlucky.Steps(2, Step(pb::PHASE_DATA, 800));
  unlucky.Steps(10, Step());
  CHECK(unlucky.Findings().empty());
}

TEST_CASE("pauses that are further apart than a window add up") {
  Script run;
  for (int epoch = 0; epoch < 12; ++epoch) {
    run.Steps(150, Step());
    run.Steps(1, {{pb::PHASE_OTHER, 8000}, {pb::PHASE_EVAL, 100}});
  }
  CHECK(run.Alerts() == Texts{"warning[loop-overhead]"});
}

TEST_CASE("slow-backward needs nodes to blame") {
  const auto [name, count, backward_ms, fires] = GENERATE(table<std::string, int, uint64_t, bool>({
      {"SelectBackward0", 4096, 60, true},
      {"SelectBackward0", 4096, 30, false},    // three times forward
      {"ConvolutionBackward0", 1, 60, false},  // four times, for one operator
      {"ConvolutionBackward0", 1, 300, true},
      {"AddmmBackward0", 1, 300, false},  // a plain layer on a small batch
  }));
  Script run;
  pb::NodeProfile& profile = *run.Next().mutable_node_profile();
  profile.set_backward_ns(100);
  pb::NodeProfile::Group& nodes = *profile.add_groups();
  nodes.set_name(name);
  nodes.set_count(count);
  nodes.set_duration_ns(90);
  run.Steps(50, Step(pb::PHASE_BACKWARD, backward_ms));
  CHECK(run.Alerts() == (fires ? Texts{"warning[slow-backward]"} : Texts{}));
}

TEST_CASE("a slow step is over a second and five times the usual, in the job's own time") {
  const auto [more_ms, queue_ms, fires] =
      GENERATE(table<uint64_t, uint64_t, bool>({{800, 0, false}, {1000, 0, true}, {2000, 480, false}}));
  Script run;
  run.Steps(30, Step());
  run.pulse.set_run_queue_ns(queue_ms * kMillisecond);
  run.Steps(1, Step(pb::PHASE_FORWARD, more_ms));
  run.pulse.set_run_queue_ns(0);
  run.Steps(30, Step());
  CHECK(run.Alerts() == (fires ? Texts{"warning[slow-step]"} : Texts{}));
}

TEST_CASE("a slowdown in one phase is a warning, and a slight one of everything is a note") {
  Script in_one;
  in_one.Steps(100, Step());
  in_one.Steps(100, Step(pb::PHASE_OPTIMIZER, 50));
  CHECK(in_one.Alerts() == Texts{"warning[slowdown]"});
  CHECK(in_one.Findings().at(0).location->line() == pb::PHASE_OPTIMIZER);
  Script in_all;
  in_all.Steps(100, Step());
  in_all.Steps(100, {{pb::PHASE_FORWARD, 45}, {pb::PHASE_BACKWARD, 90}, {pb::PHASE_OPTIMIZER, 15}});
  CHECK(in_all.Alerts().empty());
  CHECK(in_all.Findings().at(0).id == "slowdown");
}

TEST_CASE("a slowdown on crowded cores is no warning") {
  Script run;
  run.pulse.set_run_queue_ns(350 * kMillisecond);
  run.Steps(100, Step());
  run.Steps(100, Step(pb::PHASE_OPTIMIZER, 200));
  CHECK(run.Alerts().empty());
  CHECK_FALSE(run.Findings().empty());
}

TEST_CASE("cores count as crowded for a slowdown where they earn a note of their own") {
  const uint64_t queued_ms = GENERATE(30, 70);
  Script run;
  run.pulse.set_run_queue_ns(queued_ms * kMillisecond);
  run.Steps(100, Step());
  run.Steps(100, Step(pb::PHASE_OPTIMIZER, 200));
  const bool is_crowded = queued_ms == 70;
  CHECK(run.Alerts() == (is_crowded ? Texts{} : Texts{"warning[slowdown]"}));
  CHECK(std::ranges::count(run.Findings(), "cpu-contention", &Finding::id) == (is_crowded ? 1 : 0));
}

TEST_CASE("a finding that names the cause explains a slowdown") {
  Script run;
  run.Steps(300, Step());
  run.Steps(100, Step(pb::PHASE_DATA, 100));
  CHECK(run.Alerts() == Texts{"warning[data-starved]"});
}

TEST_CASE("a silence is stuck after ten seconds, or after five minutes if it computes") {
  const bool computing = GENERATE(false, true);
  Script run;
  run.Steps(20, Step());
  run.Pass(9 * kSecond, computing);
  CHECK(run.Alerts().empty());
  run.Pass(2 * kSecond, computing);
  CHECK(run.Alerts() == Texts{computing ? "note[stuck-step]" : "error[stuck-step]"});
  run.Pass(300 * kSecond, computing);
  CHECK(run.Alerts() == (computing ? Texts{"error[stuck-step]"} : Texts{}));
}

TEST_CASE("a thread that wants a core and hardly gets one is not stuck") {
  Script run;
  run.Steps(20, Step());
  run.pulse.set_run_queue_ns(480 * kMillisecond);
  run.Pass(20 * kSecond, /*computing=*/false);
  CHECK(run.Alerts() == Texts{"note[stuck-step]"});
}

TEST_CASE("a silence that has ended makes the next one wait five times as long") {
  Script run;
  run.Steps(20, Step());
  run.Pass(6 * kSecond, /*computing=*/false);
  run.Steps(20, Step());
  run.Pass(25 * kSecond, /*computing=*/false);
  CHECK(run.Alerts().empty());
  run.Pass(10 * kSecond, /*computing=*/false);
  CHECK(run.Alerts() == Texts{"error[stuck-step]"});
}

TEST_CASE("memory that grows is a warning only if it will run out") {
  const auto [available_mib, severity] =
      GENERATE(table<uint32_t, Severity>({{10'000, Severity::kWarning}, {1'000'000, Severity::kNote}}));
  Script run;
  run.pulse.set_available_mib(available_mib);
  for (uint32_t step = 0; step < 1000; ++step) {
    run.pulse.set_memory_mib(1000 + step);
    run.Steps(1, Step());
  }
  const Finding finding = run.Findings().at(0);
  CHECK(finding.severity == severity);
  CHECK_THAT(finding.message, HasText("grows by 1.0 MiB a step"));
}

TEST_CASE("the time left is that until the nearest limit") {
  Script run;
  run.pulse.set_available_mib(6000);
  run.pulse.set_limited_by_cgroup(true);
  const bool on_gpu = GENERATE(true, false);
  run.Next().mutable_gpu_device()->set_memory_mib(8000);
  for (uint32_t step = 1; step <= 1000; ++step) {
    run.pulse.set_memory_mib(on_gpu ? 1000 : 1000 + step);
    run.Next().mutable_status()->set_gpu_allocated_mib(on_gpu ? 1000 + step : 1000);
    run.Steps(1, Step());
  }
  CHECK_THAT(run.Findings().at(0).notes.at(0),
             HasText(on_gpu ? "the GPU's limit in 6,001 steps (10 min)"
                            : "the cgroup's limit in 6,001 steps (10 min)"));
}

TEST_CASE("growth that has been given back before is warned of again only once it goes further") {
  Script run;
  run.pulse.set_available_mib(5000);
  const auto grow = [&](uint32_t steps) {
    for (uint32_t step = 0; step < steps; ++step) {
      run.pulse.set_memory_mib(1000 + 10 * step);
      run.Steps(1, {{pb::PHASE_FORWARD, 500}});
    }
    const std::vector<std::string> alerts = run.Alerts();
    return std::ranges::count(alerts, "warning[memory-growth]");
  };
  CHECK(grow(120) == 1);
  CHECK(grow(120) == 0);
  CHECK(grow(240) == 1);
}

TEST_CASE("memory that levels off, or that each epoch gives back, does not grow") {
  const bool levels_off = GENERATE(true, false);
  Script run;
  for (uint32_t step = 0; step < 1000; ++step) {
    run.pulse.set_memory_mib(levels_off ? 3000 - 2000 / (1 + step / 5) : 1000 + step % 20 * 100);
    run.Steps(1, Step());
  }
  CHECK(run.Alerts().empty());
}

TEST_CASE("a heap that settles, and then jumps once at the first validation, does not grow") {
  const uint32_t jump_mib = GENERATE(250, 300, 400);
  Script run;
  for (uint32_t step = 0; step < 120; ++step) {
    run.pulse.set_memory_mib(450 + 7 * std::min(step, 40U) + (step > 40 ? jump_mib : 0));
    run.Steps(1, {{pb::PHASE_FORWARD, 50}, {pb::PHASE_BACKWARD, 75}});
  }
  CHECK(run.Alerts().empty());
}

TEST_CASE("waiting for a core is a warning for the job's own threads, and a note for other programs") {
  const auto [threads, severity] =
      GENERATE(table<uint32_t, Severity>({{64, Severity::kWarning}, {1, Severity::kNote}}));
  Script run;
  run.Next().mutable_process_info()->set_cores(1);
  run.Next().mutable_status()->set_torch_threads(threads);
  run.pulse.set_run_queue_ns(250 * kMillisecond);
  run.Steps(50, Step());
  CHECK(run.Findings().at(0).severity == severity);
}

TEST_CASE("a cgroup's quota is named") {
  Script run;
  pb::Process& process = *run.Next().mutable_process_info();
  process.set_cores(0.5);
  process.set_affinity_cores(8);
  run.pulse.set_run_queue_ns(250 * kMillisecond);
  run.pulse.set_throttled_ns(250 * kMillisecond);
  run.Steps(50, Step());
  CHECK(run.Alerts() == Texts{"warning[cpu-contention]"});
  CHECK_THAT(run.Findings().at(0).notes.at(0), HasText("quota of 0.5 cores"));
}

TEST_CASE("thresholds are settings") {
  Script run(Thresholds{.warning_share = 0.05});
  run.Steps(50, Step(pb::PHASE_DATA, 8));
  CHECK(run.Alerts() == Texts{"warning[data-starved]"});
}

}  // namespace
}  // namespace stallwatch
