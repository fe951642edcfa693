#include "collector/base/record_secrets.h"

#include <absl/strings/match.h>

#include <map>

#include "collector/base/text.h"
#include "collector/import/input.h"
#include "collector/trace/trace_writer.h"
#include "tests/unit/catch.h"
#include "tests/unit/schema.h"
#include "tests/unit/scratch.h"

namespace stallwatch {
namespace {

namespace fs = std::filesystem;

const std::string kBody = "MadeUp0123456789";
const std::string kToken = "hf_" + kBody;

std::vector<pb::Record> ReadRecords(const fs::path& path) {
  const absl::StatusOr<Input> input = FindInput(path);
  REQUIRE(input.ok());
  std::vector<pb::Record> records;
  REQUIRE(
      ReadInput(*input, [&](const pb::Record& record) { records.push_back(record); }, {.with_detail = true})
          .ok());
  return records;
}

TEST_CASE("every text field of every record is masked, except the names that tell hosts and jobs apart") {
  const std::map<std::string, std::string> encodings = RecordsWithOneField([](const SchemaField& field) {
    return field.type == "bytes" || field.type == "string" ? EncodeBytes(field.number, kToken) : "";
  });
  REQUIRE(encodings.contains(".snapshot.threads.waits_for"));
  for (const auto& [path, bytes] : encodings) {
    INFO(path);
    pb::Record record, copy;
    REQUIRE(record.ParseFromString(bytes));
    if (path == ".run.host" || path == ".run.job_id" || path == ".process_info.host") {
      CHECK(absl::StrContains(WithoutSecrets(record, copy).SerializeAsString(), kToken));
      continue;
    }
    CHECK(absl::StrContains(WithoutSecrets(record, copy).SerializeAsString(), "hf_***"));
    MaskSecrets(record);
    CHECK(record.ByteSizeLong() == bytes.size() - kBody.size() + kMask.size());
  }
}

TEST_CASE("a trace that was written unmasked is masked when read, wherever a finding cut its quotation") {
  const std::string call = "upload(\"";
  const std::string key = std::string("0a1b2c3d4e5f") + "6a7b8c9d0e1f" + "2a3b4c5d6e7f";
  const std::string line = call + key + "\")";
  const Scratch scratch;
  {
    TraceWriter writer;
    pb::Record record;
    record.mutable_run();
    writer.Add(record);
    record.mutable_stack()->add_frames()->set_source(line);
    writer.Add(record);
    for (size_t kept = 4; kept < key.size(); ++kept)
      record.mutable_finding()->add_notes("a.py:1 `" + Shorten(line, call.size() + kept) + "` waits");
    writer.Add(record);
    REQUIRE(writer.Open(scratch / "trace.swt").ok());
  }
  const std::vector<pb::Record> records = ReadRecords(scratch.path());
  REQUIRE(records.size() == 3);
  CHECK(records[1].stack().frames(0).source() == "upload(\"***\")");
  for (const std::string& note : records[2].finding().notes())
    CHECK(note == "a.py:1 `upload(\"***...` waits");
}

TEST_CASE("the names in a profiler trace are masked") {
  const auto event = [](const std::string& category, const std::string& name) {
    return R"({"ph": "X", "pid": 1, "tid": 1, "ts": 5, "dur": 9, "cat": ")" + category + R"(", "name": ")" +
           name + "\"}";
  };
  const Scratch scratch;
  const std::string events =
      event("user_annotation", "fetch " + kToken) + "," + event("kernel", "copy_" + kToken);
  std::string all;
  for (const pb::Record& record : ReadRecords(WriteBytes(scratch / "profile.json", "[" + events + "]")))
    all += record.SerializeAsString();
  CHECK(absl::StrContains(all, "fetch hf_***"));
  CHECK(absl::StrContains(all, "copy_hf_***"));
  CHECK_FALSE(absl::StrContains(all, kBody));
}

}  // namespace
}  // namespace stallwatch
