#include "collector/server/metrics.h"

#include <absl/container/btree_map.h>
#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include "collector/base/text.h"
#include "collector/timeline/gpu_load.h"

namespace stallwatch {
namespace {

using Family = prometheus::MetricFamily;
using Labels = std::vector<prometheus::ClientMetric::Label>;

Family Gauge(const char* name, const char* help) { return {name, help, prometheus::MetricType::Gauge}; }

void Add(Family& family, Labels labels, double value) {
  prometheus::ClientMetric& metric = family.metric.emplace_back();
  metric.label = std::move(labels);
  metric.gauge.value = metric.counter.value = value;
}

struct Families {
  void AddRank(const std::string& job, const Rank& rank) {
    Labels labels = {{"training_job", job},
                     {"rank", std::to_string(rank.number())},
                     {"host", Printable(rank.info.host())}};
    Add(steps, labels, rank.AllSteps());
    if (rank.exit || rank.host_is_silent) return;
    Add(silence, labels, Seconds(rank.silence.duration_ns()));
    const StepAggregate& window = rank.history.window();
    if (window.steps == 0) return;
    Add(step_time, labels, window.StepSeconds());
    const PhaseTimes times = PacedPhases(rank, window);
    labels.push_back({"phase", ""});
    for (const pb::Phase phase : kPhases) {
      labels.back().value = PhaseName(phase);
      Add(shares, labels, Share(times[phase], Total(times)));
    }
  }

  void AddJob(const JoinedJob& job) {
    const std::string name = Printable(job.id());
    for (const Rank* rank : job.timeline().ranks()) AddRank(name, *rank);
    absl::btree_map<std::pair<std::string, Severity>, int> open;
    for (const Finding& finding : job.findings()) {
      if (finding.open && !job.has_ended()) ++open[{Printable(finding.id), finding.severity}];
    }
    for (const auto& [key, count] : open) {
      Add(findings,
          {{"training_job", name}, {"id", key.first}, {"severity", std::string(SeverityName(key.second))}},
          count);
    }
  }

  Family steps{"stallwatch_steps_total", "Steps that a rank has done", prometheus::MetricType::Counter};
  Family step_time = Gauge("stallwatch_step_seconds", "The mean step of a rank in its latest ten seconds");
  Family shares = Gauge("stallwatch_phase_share", "The part of that time in each phase");
  Family silence = Gauge("stallwatch_seconds_since_progress", "Since a rank last made progress");
  Family findings = Gauge("stallwatch_open_findings", "Findings that have not ended");
};

std::string MetricsText(const JoinedJobs& jobs) {
  Families all;
  jobs.ForEach([&](const JoinedJob& job) { all.AddJob(job); });
  return prometheus::TextSerializer().Serialize(
      {all.steps, all.step_time, all.shares, all.silence, all.findings});
}

}  // namespace

absl::StatusOr<MetricsEndpoint> MetricsEndpoint::Start(const JoinedJobs& jobs, ListenAddress address,
                                                       const std::string& token) {
  auto listener =
      std::make_unique<HttpServer>(token, [&jobs](std::string_view path) -> std::optional<std::string> {
        if (path != "/metrics" && path != "/metrics/") return std::nullopt;
        return MetricsText(jobs);
      });
  const std::optional<int> port = listener->Start(address);
  if (!port) {
    return absl::UnavailableError("cannot listen for Prometheus on " + address.Text() +
                                  ": the port is taken, or the address is not this machine's");
  }
  address.port = *port;
  return MetricsEndpoint{address, std::move(listener)};
}

}  // namespace stallwatch
