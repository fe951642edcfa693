// Fuzzes the reader of traces, and the detectors and reports behind it. An input that begins like a trace
// file is read as one. Any other is taken as a pb.Chunk, and is given a valid header and checksum, without
// which it would never get past the reader. The input's size decides whether it is read as one host or two,
// and whether the detectors run again.
#include <map>

#include "collector/base/record_sink.h"
#include "collector/trace/format.h"
#include "collector/trace/trace_reader.h"
#include "proto/clock.h"
#include "proto/record_properties.h"
#include "tests/fuzz/every_report.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/unit/scratch.h"
#include "tests/unit/steps/random_job.h"

namespace stallwatch {
namespace {

namespace fs = std::filesystem;

constexpr size_t kLargestSeed = 8 << 10;
constexpr uint64_t kRandomJobs = 8;

fs::path WriteTrace(std::string_view input) {
  static const Scratch scratch;
  fs::path path = scratch / "trace.swt";
  fs::remove(path);
  if (input.starts_with(kTraceMagic.substr(0, 2))) return WriteBytes(path, input);
  ChunkFileWriter writer;
  Require(writer.Create(path).ok() && writer.Write(input).ok(), "the scratch folder can be written");
  return path;
}

// Makes a small seed of a run, by thinning out the kinds of record that come again and again.
std::string ToSeed(const std::vector<pb::Record>& records) {
  for (size_t every = 1;; every *= 2) {
    pb::Chunk chunk;
    std::map<int, size_t> seen;
    for (const pb::Record& record : records) {
      const bool defines = record.has_stack() || record.has_process_info();
      const size_t count = ++seen[record.body_case()];
      if (defines || count < 4 || count % every == 0) *chunk.add_records() = record;
    }
    if (chunk.ByteSizeLong() <= kLargestSeed || every > records.size()) return chunk.SerializeAsString();
  }
}

// Returns a profile that has something for each finding about a step's work.
pb::Work SeedOfWork() {
  pb::Work work;
  work.set_backward_passes(1);
  work.set_duration_ns(kMillisecond);
  work.set_core_flops_per_s(1e11);
  work.set_blas_flops_per_s(5e10);
  work.add_modules()->set_type("Net");
  work.add_modules()->set_parent(1);
  work.mutable_modules(1)->set_parameters(1000);
  for (const char* name : {"aten::embedding", "aten::embedding_dense_backward", "aten::bmm", "aten::softmax",
                           "aten::convolution", "aten::_flash_attention_forward", "aten::add_"}) {
    pb::Work::Call& call = *work.add_calls();
    call.set_name(name);
    call.set_module(2);
    call.set_count(1);
    call.set_host_ns(kSecond);
    call.set_kernel_ns(kSecond);
    for (const int64_t rows : {100'000, 128}) {
      pb::Argument& tensor = *call.add_arguments();
      tensor.set_type(6);
      tensor.set_on_host(true);
      tensor.set_padding_per_mille(900);
      tensor.set_longest_row(8);
      tensor.add_sizes(rows);
      tensor.add_sizes(128);
    }
  }
  *work.add_batches()->add_inputs()->mutable_tensor() = work.calls(0).arguments(1);
  return work;
}

}  // namespace

void Fuzz(std::string_view input) {
  const size_t hosts = input.size() % 4 == 0 ? 2 : 1;
  WriteEveryReport({.files = std::vector(hosts, WriteTrace(input))}, /*reanalyse=*/input.size() % 4 != 1);
}

std::vector<std::string> Seeds() {
  std::vector<std::string> seeds;
  seeds.reserve(kRandomJobs);
  for (uint64_t seed = 0; seed < kRandomJobs; ++seed) seeds.push_back(ToSeed(RandomJob(seed, 10)));
  std::vector<pb::Record> profiled = RandomJob(0, 10);
  const auto step = std::ranges::find_if(profiled, &pb::Record::has_step);
  *profiled.insert(step + 1, NewRecord(step->process(), step->time_ns()))->mutable_work() = SeedOfWork();
  seeds.push_back(ToSeed(profiled));
  seeds.push_back(ReadBytes(WriteTrace(seeds.front())));
  const char* folder = std::getenv("STALLWATCH_FUZZ_TRACES");
  if (folder == nullptr) return seeds;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
    // The stacks of a real start-up would fill the seed, so a made-up job's few stand in for them.
    std::vector<pb::Record> records = RandomJob(1, 1);
    std::erase_if(records, [](const pb::Record& record) { return !record.has_stack(); });
    const uint64_t stacks = records.size();
    const auto keep = [&](pb::Record record) {
      ChangeIds(record, {.stack = [&](uint64_t id) { return 1 + id % stacks; }});
      if (!record.has_stack()) records.push_back(std::move(record));
    };
    if (entry.path().extension() == kTraceExtension && ReadTrace(entry.path(), keep).ok()) {
      seeds.push_back(ToSeed(records));
    }
  }
  return seeds;
}

}  // namespace stallwatch
