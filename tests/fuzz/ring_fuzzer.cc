// Fuzzes the reader of rings, and the code that turns their boundaries into steps. An input that parses as a
// pb.Chunk has its records pushed through a ring, starting just before the point where that wraps. Any other
// input is taken as a ring's two cursors and its bytes, as a broken job might leave them.
#include <algorithm>

#include "collector/live/rings/ring_reader.h"
#include "collector/steps/step_assembler.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/unit/steps/random_job.h"

namespace stallwatch {
namespace {

constexpr uint64_t kNearEnd = Ring::kBytes - 100;

Ring ring;

void Fill(std::string_view input) {
  uint64_t cursors[2] = {kNearEnd, kNearEnd};
  pb::Chunk chunk;
  if (!chunk.ParseFromArray(input.data(), static_cast<int>(input.size())) &&
      input.size() >= sizeof(cursors)) {
    std::memcpy(cursors, input.data(), sizeof(cursors));
    input.remove_prefix(sizeof(cursors));
    ring.CopyIn(cursors[0], input.data(), std::min(input.size(), Ring::kBytes));
    chunk.Clear();
  }
  ring.read = cursors[0];
  ring.written = cursors[1];
  for (const pb::Record& record : chunk.records())
    ring.Push(record.SerializeAsString(), Priority::kEssential);
}

}  // namespace

void Fuzz(std::string_view input) {
  std::memset(ring.bytes, 0, sizeof(ring.bytes));
  Fill(input);
  uint64_t charged_ns = 0;
  uint64_t latest_ns = kRandomJobStartNs;
  StepAssembler assembler(1, kRandomJobStartNs, [&](const pb::Record& record) {
    charged_ns += Total(ToPhaseTimes(record.step().phase_ns()));
  });
  pb::Record record;
  DrainRing(ring, [&](std::string_view bytes) {
    if (!record.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) return;
    latest_ns = std::max(latest_ns, record.time_ns());
    if (record.has_boundary()) assembler.AddBoundary(record.time_ns(), record.boundary());
    if (record.has_loader()) assembler.AddLoader(record.loader());
    if (record.has_sample()) {
      assembler.splitter().AddSample(record.time_ns(), record.sample().stack(), record.sample().weight_us());
    }
    Require(pb::Phase_IsValid(assembler.splitter().CurrentPhase()), "the job is in a phase");
  });
  Require(ring.read == ring.written, "a drained ring is empty, whatever it held");
  assembler.Finish(latest_ns, /*clean=*/input.size() % 2 == 0);
  Require(charged_ns == latest_ns - kRandomJobStartNs, "the phases add up to the wall time");
}

std::vector<std::string> Seeds() {
  std::vector<std::string> seeds;
  for (uint64_t seed = 0; seed < 8; ++seed) {
    pb::Chunk chunk;
    for (const pb::Record& record : seed < 4 ? ArbitraryBoundaries(seed, 30) : LoopBoundaries(seed, 4)) {
      *chunk.add_records() = record;
    }
    seeds.push_back(chunk.SerializeAsString());
    Fill(seeds.back());
    const uint64_t cursors[2] = {ring.read, ring.written};
    std::string bytes(cursors[1] - cursors[0], '\0');
    ring.CopyOut(cursors[0], bytes.data(), bytes.size());
    seeds.push_back(std::string(reinterpret_cast<const char*>(cursors), sizeof(cursors)) + bytes);
  }
  return seeds;
}

}  // namespace stallwatch
