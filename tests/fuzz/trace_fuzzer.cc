// The input is a trace file, or else a pb.Chunk, which gets a sound header and checksum so as to reach the
// detectors and the reports.
#include "collector/trace/format.h"
#include "collector/trace/job_traces.h"
#include "collector/trace/trace_reader.h"
#include "tests/fuzz/every_report.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/unit/core/random_job.h"
#include "tests/unit/offline/scratch.h"

namespace stallwatch {
namespace {

namespace fs = std::filesystem;

constexpr size_t kLargestSeed = 16 << 10;

fs::path WriteTrace(std::string_view input) {
  static const Scratch scratch;
  const fs::path path = scratch / "trace.swt";
  fs::remove(path);
  if (input.starts_with(kTraceMagic.substr(0, 2))) return WriteBytes(path, input);
  ChunkFileWriter writer;
  Require(writer.Create(path).ok() && writer.Write(input).ok(), "the scratch folder can be written");
  return path;
}

// Thins out the records that come again and again.
std::string ToSeed(const std::vector<pb::Record>& records) {
  for (size_t every = 1;; every *= 2) {
    pb::Chunk chunk;
    std::map<int, size_t> seen;
    for (const pb::Record& record : records) {
      const bool defines = record.has_stack() || record.has_kernel_name() || record.has_process_info();
      const size_t count = ++seen[record.body_case()];
      if (defines || count < 8 || count % every == 0) *chunk.add_records() = record;
    }
    if (chunk.ByteSizeLong() <= kLargestSeed || every > records.size()) return chunk.SerializeAsString();
  }
}

}  // namespace

void Fuzz(std::string_view input) {
  const size_t hosts = input.size() % 4 == 0 ? 2 : 1;
  const std::vector<fs::path> traces(hosts, WriteTrace(input));
  Analysis analysis(input.size() % 4 == 1 ? Analysis::Verdict::kRecorded : Analysis::Verdict::kDetected);
  const auto shortfalls = ReadJobTraces(traces, [&](const pb::Record& record) { analysis.Add(record); });
  if (shortfalls.ok()) WriteEveryReport(analysis, *shortfalls);
}

std::vector<std::string> Seeds() {
  std::vector<std::string> seeds;
  for (uint64_t seed = 0; seed < 8; ++seed) seeds.push_back(ToSeed(RandomJob(seed, 10)));
  seeds.push_back(ReadBytes(WriteTrace(seeds.front())));
  const char* folder = std::getenv("STALLWATCH_FUZZ_TRACES");
  if (folder == nullptr) return seeds;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
    std::vector<pb::Record> records;
    const auto keep = [&](const pb::Record& record) { records.push_back(record); };
    if (entry.path().extension() == kTraceExtension && ReadTrace(entry.path(), keep).ok()) {
      seeds.push_back(ToSeed(records));
    }
  }
  return seeds;
}

}  // namespace stallwatch
