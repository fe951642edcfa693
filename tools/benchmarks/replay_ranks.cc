// replay_ranks HOST:PORT SECONDS: sends a server what 128 hosts of 8 ranks would, at two steps a second, with
// one rank late in every step. Prints how soon it was named.
#include <absl/strings/numbers.h>

#include <chrono>
#include <cstdio>
#include <deque>
#include <random>
#include <thread>

#include "collector/base/phases.h"
#include "collector/server/client.h"

namespace stallwatch {
namespace {

constexpr uint32_t kHosts = 128;
constexpr uint32_t kRanksOnHost = 8;
constexpr uint32_t kLateRank = 613;
constexpr uint64_t kStepNs = 500 * kMillisecond;
constexpr uint64_t kLatenessNs = 200 * kMillisecond;
constexpr uint32_t kStacks = 400;
constexpr uint32_t kDepth = 12;
constexpr int kSamplesInStep = 10;

class Host {
 public:
  Host(const std::string& server, uint32_t number)
      : client_(server, "", ""), number_(number), random_(number + 1) {}

  pb::ServerReply Step(uint64_t step) {
    update_.Clear();
    update_.set_stream(number_ + 1);
    update_.set_number(step);
    // No two hosts' clocks agree.
    now_ns_ = (number_ + 1) * 3600 * kSecond + step * kStepNs;
    if (step == 0) Define();
    for (uint32_t process = 1; process <= kRanksOnHost; ++process) {
      update_.add_ranks(RankOf(process));
      AddStep(process, step);
    }
    return client_.Exchange(update_);
  }

 private:
  uint32_t RankOf(uint32_t process) const { return number_ * kRanksOnHost + process - 1; }

  pb::Record& Add(uint32_t process) {
    pb::Record& record = *update_.add_records();
    record.set_process(process);
    record.set_time_ns(now_ns_);
    return record;
  }

  void Define() {
    pb::Run& run = *Add(0).mutable_run();
    run.set_job_id("replay");
    run.set_host("host" + std::to_string(number_));
    for (uint32_t id = 1; id <= kStacks; ++id) {
      pb::Stack& stack = *Add(0).mutable_stack();
      stack.set_id(id);
      pb::Frame& frame = *stack.add_frames();
      frame.set_file("/job/train.py");
      frame.set_function("train");
      frame.set_line(id);
      for (uint32_t depth = 1; depth <= std::min(id, kDepth); ++depth) stack.add_frame_indexes(id - depth);
    }
    for (uint32_t process = 1; process <= kRanksOnHost; ++process) {
      pb::Process& info = *Add(process).mutable_process_info();
      info.set_rank(RankOf(process));
      info.set_world_size(kHosts * kRanksOnHost);
      pb::Group& group = *Add(process).mutable_group();
      group.set_id(1);
      group.set_size(info.world_size());
      group.set_position(info.rank());
      group.set_is_nccl(true);
    }
  }

  void AddStep(uint32_t process, uint64_t number) {
    const bool is_late = RankOf(process) == kLateRank;
    const uint64_t noise_ns = random_() % (20 * kMillisecond);
    const uint64_t wait_ns = (is_late ? 0 : kLatenessNs) + noise_ns;
    PhaseTimes times{};
    times[pb::PHASE_DATA] = is_late ? kLatenessNs : 0;
    times[pb::PHASE_FORWARD] = 100 * kMillisecond;
    times[pb::PHASE_BACKWARD] = kStepNs - Total(times);
    for (int index = 0; index < kSamplesInStep; ++index) {
      pb::Sample& sample = *Add(process).mutable_sample();
      const bool loads = index * kStepNs / kSamplesInStep < times[pb::PHASE_DATA];
      sample.set_stack(loads ? 1 : 2 + random_() % (kStacks - 1));
      sample.set_phase(loads ? pb::PHASE_DATA : pb::PHASE_BACKWARD);
      sample.set_weight_us(kStepNs / kSamplesInStep / kMicrosecond);
    }
    pb::Step& step = *Add(process).mutable_step();
    step.mutable_phase_ns()->Add(times.begin(), times.end());
    step.set_starts_training(number == 0);
    for (const auto& [counter, value] : {std::pair<uint32_t, uint64_t>(pb::WAIT_GPU, wait_ns),
                                         {pb::COUNTER_LAUNCHES, 2000},
                                         {pb::COUNTER_COLLECTIVES, 20}}) {
      pb::Count& count = *step.add_counts();
      count.set_counter(counter);
      count.set_value(value);
      count.set_phase(pb::PHASE_BACKWARD);
    }
    pb::Pulse& pulse = *Add(process).mutable_pulse();
    pulse.set_last_boundary_ns(now_ns_);
    pulse.set_cpu_ns(kStepNs);
    pulse.set_memory_mib(4096);
  }

  HostClient client_;
  uint32_t number_;
  std::minstd_rand random_;
  pb::HostUpdate update_;
  uint64_t now_ns_ = 0;
};

int Replay(const std::string& server, uint64_t seconds) {
  std::deque<Host> hosts;
  for (uint32_t number = 0; number < kHosts; ++number) hosts.emplace_back(server, number);
  const uint64_t start_ns = NowNs();
  bool is_named = false;
  for (uint64_t turn = 0; turn < seconds * kSecond / kStepNs * kHosts; ++turn) {
    std::this_thread::sleep_for(
        std::chrono::nanoseconds(SaturatingSub(start_ns + turn * kStepNs / kHosts, NowNs())));
    const pb::ServerReply reply = hosts[turn % kHosts].Step(turn / kHosts);
    if (!reply.problem().empty() || reply.lacks_history()) {
      std::printf("the server failed: %s\n", reply.problem().c_str());
      return 1;
    }
    for (const pb::ServerReply::Notice& notice : reply.notices()) {
      const pb::Finding& finding = notice.finding();
      const bool is_right =
          finding.id() == "straggler" && finding.ranks_size() == 1 && finding.ranks(0) == kLateRank;
      std::printf("%s after %.1f s: %s\n", is_right ? "named" : "wrong", Seconds(NowNs() - start_ns),
                  finding.message().c_str());
      if (!is_right) return 1;
      is_named = true;
    }
  }
  return is_named ? 0 : 1;
}

}  // namespace
}  // namespace stallwatch

int main(int count, char** words) {
  uint64_t seconds = 0;
  if (count == 3 && absl::SimpleAtoi(words[2], &seconds)) return stallwatch::Replay(words[1], seconds);
  std::fputs("usage: replay_ranks HOST:PORT SECONDS\n", stderr);
  return 2;
}
