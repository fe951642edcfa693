#include <algorithm>
#include <random>

#include "collector/base/record_sink.h"
#include "collector/trace/format.h"
#include "collector/trace/trace_reader.h"
#include "collector/trace/trace_writer.h"
#include "tests/unit/catch.h"
#include "tests/unit/scratch.h"

namespace stallwatch {
namespace {

namespace fs = std::filesystem;

// Record N has the time N. About one in `detail_for_step` is a step; the others are detail that does not
// compress.
void WriteRecords(TraceWriter& writer, uint64_t count, uint64_t flush_every, uint64_t detail_for_step = 20) {
  std::mt19937_64 random(1);
  for (uint64_t time_ns = 1; time_ns <= count; ++time_ns) {
    pb::Record record = NewRecord(1, time_ns);
    if (random() % detail_for_step == 0) {
      record.mutable_step()->add_phase_ns(time_ns);
    } else {
      record.mutable_pulse()->set_cpu_ns(random());
      record.mutable_pulse()->set_io_bytes(random());
    }
    writer.Add(record);
    if (time_ns % flush_every == 0 && !writer.Flush().ok()) FAIL("cannot write");
  }
}

struct Contents {
  std::vector<uint64_t> times;
  uint64_t steps = 0;
  std::string warning;  // or the error
};

Contents Read(const fs::path& path) {
  Contents contents;
  const absl::StatusOr<std::string> result = ReadTrace(path, [&](const pb::Record& record) {
    contents.times.push_back(record.time_ns());
    contents.steps += record.has_step() ? 1 : 0;
  });
  contents.warning = result.ok() ? *result : "error: " + std::string(result.status().message());
  return contents;
}

bool IsUnbroken(const std::vector<uint64_t>& times) {
  return std::ranges::is_sorted(times) && (times.empty() || times.back() == times.size());
}

fs::path WriteTrace(const Scratch& scratch, uint64_t mib, uint64_t count, uint64_t flush_every = 500) {
  TraceWriter writer(mib);
  REQUIRE(writer.Open(scratch / "trace.swt").ok());
  WriteRecords(writer, count, flush_every);
  return scratch / "trace.swt";
}

TEST_CASE("a trace with segments reads back in the order in which it was written") {
  const Scratch scratch;
  const fs::path path = WriteTrace(scratch, 1, 30000);
  REQUIRE(fs::exists(SegmentPath(path, 3)));
  const Contents contents = Read(path);
  CHECK(contents.warning.empty());
  CHECK(contents.times.size() == 30000);
  CHECK(IsUnbroken(contents.times));
}

TEST_CASE("under the size cap old detail gives way, and every step stays") {
  const Scratch capped, free;
  const Contents contents = Read(WriteTrace(capped, 1, 150000));
  uint64_t size = 0;
  for (const fs::directory_entry& entry : fs::directory_iterator(capped.path())) size += entry.file_size();
  CHECK(size <= 1 << 20);
  CHECK(size > 3 << 18);
  CHECK(contents.steps == Read(WriteTrace(free, 256, 150000)).steps);
  CHECK_FALSE(fs::exists(SegmentPath(free / "trace.swt", 1)));
  CHECK_THAT(contents.warning, HasText("size cap"));
  CHECK(std::ranges::is_sorted(contents.times));
  CHECK(contents.times.end()[-20000] == 130001);  // the latest detail is whole
}

TEST_CASE("the size cap is for each rank") {
  const Scratch scratch;
  TraceWriter writer(1);
  for (uint32_t rank = 0; rank < 4; ++rank) {
    pb::Record record = NewRecord(rank + 1, 0);
    record.mutable_process_info()->set_rank(rank);
    writer.Add(record);
  }
  REQUIRE(writer.Open(scratch / "trace.swt").ok());
  WriteRecords(writer, 100000, 500);
  CHECK(Read(scratch / "trace.swt").times.size() == 100004);
}

TEST_CASE("a damaged segment costs its own detail only") {
  const Scratch scratch;
  const fs::path path = WriteTrace(scratch, 1, 30000);
  const uint64_t steps = Read(path).steps;
  fs::resize_file(SegmentPath(path, 2), 20000);
  const Contents contents = Read(path);
  CHECK(contents.steps == steps);
  CHECK(contents.times.size() > 20000);
  CHECK_THAT(contents.warning, HasText("not copied whole"));
  CHECK_THAT(Read(SegmentPath(path, 1)).warning, HasText("name its folder"));
}

TEST_CASE("every prefix of a trace opens up to its last whole chunk") {
  const Scratch scratch;
  const std::string whole = ReadBytes(WriteTrace(scratch, 1, 20, 5));
  size_t whole_prefixes = 0;
  for (size_t size = 1; size <= whole.size(); ++size) {
    const Contents contents = Read(WriteBytes(scratch / "cut.swt", whole.substr(0, size)));
    CHECK((IsUnbroken(contents.times) && contents.times.size() % 5 == 0));
    whole_prefixes += contents.warning.empty() ? 1 : 0;
    if (!contents.warning.empty()) CHECK_THAT(contents.warning, HasText("cut off"));
  }
  CHECK(whole_prefixes == 4);
}

TEST_CASE("no changed byte of a trace goes unnoticed and changes a record") {
  const Scratch scratch;
  const std::string whole = ReadBytes(WriteTrace(scratch, 1, 20, 5));
  for (size_t offset = 0; offset < whole.size(); ++offset) {
    std::string changed = whole;
    changed[offset] ^= 0x41;
    const Contents contents = Read(WriteBytes(scratch / "changed.swt", changed));
    CHECK((IsUnbroken(contents.times) && (contents.times.size() == 20 || !contents.warning.empty())));
  }
}

TEST_CASE("a file that is no trace gets a message that names the cause") {
  const Scratch scratch;
  const auto problem = [&](const std::string& bytes) {
    return Read(WriteBytes(scratch / "file", bytes)).warning;
  };
  CHECK_THAT(problem(""), HasText("is empty"));
  CHECK_THAT(problem("loss,step\n"), HasText("is not a stallwatch trace"));
  CHECK_THAT(problem("\x89SWT\n\x1A\n"), HasText("text mode"));
  CHECK_THAT(problem(std::string(kTraceMagic) + std::string("\x63\0\0\0", 4)),
             HasText("has trace format 99"));
  CHECK_THAT(Read(scratch / "absent").warning, HasText("No such file"));
}

TEST_CASE("a reader follows a trace as it grows") {
  const Scratch scratch;
  const std::string whole = ReadBytes(WriteTrace(scratch, 1, 20, 5));
  TraceReader reader;
  REQUIRE(reader.Open(WriteBytes(scratch / "live.swt", whole.substr(0, whole.size() / 2 + 9))).ok());
  std::vector<uint64_t> times;
  while (const pb::Record* record = reader.Next()) times.push_back(record->time_ns());
  CHECK(times.size() < 20);
  WriteBytes(scratch / "live.swt", whole);
  reader.Resume();
  while (const pb::Record* record = reader.Next()) times.push_back(record->time_ns());
  CHECK((times.size() == 20 && IsUnbroken(times)));
}

TEST_CASE("only the drafts of a trace's last chunk are read") {
  const Scratch scratch;
  const fs::path path = scratch / "trace.swt";
  TraceWriter writer(1);
  REQUIRE(writer.Open(path).ok());
  // After the larger number of records, detail goes into segments.
  const uint64_t count = GENERATE(10, 30000);
  WriteRecords(writer, count, 500);
  const auto set_drafts = [&](uint64_t first, uint64_t last) {
    pb::Chunk chunk;
    for (uint64_t time_ns = first; time_ns <= last; ++time_ns) *chunk.add_drafts() = NewRecord(1, time_ns);
    writer.SetDrafts(chunk);
  };
  const auto saved_records = [&] {
    REQUIRE(writer.Flush().ok());
    const Contents contents = Read(path);
    CHECK((contents.warning.empty() && IsUnbroken(contents.times)));
    return contents.times.size();
  };

  set_drafts(count + 1, count + 2);
  CHECK(saved_records() == count + 2);
  set_drafts(count + 1, count + 3);
  CHECK(saved_records() == count + 3);

  TraceReader follower;
  follower.SkipDrafts();
  REQUIRE(follower.Open(path).ok());
  uint64_t followed = 0;
  while (follower.Next() != nullptr) ++followed;
  CHECK(followed == count);

  set_drafts(count + 1, count + 4);
  writer.Add(NewRecord(1, count + 1));
  CHECK(saved_records() == count + 1);
}

TEST_CASE("before a trace is opened only its latest detail is held") {
  const Scratch late, early;
  TraceWriter writer;
  WriteRecords(writer, 200000, 500);
  REQUIRE(writer.Open(late / "trace.swt").ok());
  const Contents contents = Read(late / "trace.swt");
  CHECK(contents.times.size() < 100000);
  CHECK(contents.steps == Read(WriteTrace(early, 256, 200000)).steps);
}

TEST_CASE("a writer that cannot write says so once") {
  const Scratch scratch;
  TraceWriter writer;
  CHECK_THAT(std::string(writer.Open(scratch / "absent/trace.swt").message()), HasText("cannot write"));
  writer.Add(NewRecord(1, 1));
  CHECK(writer.Flush().ok());
}

}  // namespace
}  // namespace stallwatch
