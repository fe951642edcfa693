#include "collector/base/record_secrets.h"

#include <absl/strings/match.h>
#include <absl/strings/str_split.h>
#include <google/protobuf/io/coded_stream.h>

#include <map>

#include "collector/base/text.h"
#include "collector/import/input.h"
#include "collector/trace/trace_writer.h"
#include "tests/unit/catch.h"
#include "tests/unit/scratch.h"

namespace stallwatch {
namespace {

namespace fs = std::filesystem;

const std::string kBody = "MadeUp0123456789";
const std::string kToken = "hf_" + kBody;

struct Field {
  std::string type;
  std::string name;
  uint32_t number;
};

// The fields of each message, by its dotted name. The lite runtime has no reflection, so this reads the
// files.
using Schema = std::map<std::string, std::vector<Field>>;

Schema ReadSchema() {
  Schema schema;
  for (const fs::path& file : fs::directory_iterator(STALLWATCH_PROTO_FOLDER)) {
    if (file.extension() != ".proto") continue;
    std::vector<std::string> scopes = {""};
    const std::string text = ReadBytes(file);
    for (const absl::string_view line : absl::StrSplit(text, '\n')) {
      const std::vector<std::string> words =
          absl::StrSplit(line.substr(0, line.find("//")), absl::ByAnyChar(" ;"), absl::SkipEmpty());
      const size_t count = words.size();
      if (count == 3 && words[2] == "{")
        scopes.push_back(scopes.back() + (words[0] == "oneof" ? "" : "." + words[1]));
      if (count == 1 && words[0] == "}") scopes.pop_back();
      if (count >= 4 && words[count - 2] == "=" && scopes.size() > 1) {
        schema[scopes.back()].push_back(
            {words[count - 4], words[count - 3], static_cast<uint32_t>(std::stoul(words[count - 1]))});
      }
    }
  }
  return schema;
}

std::string Varint(uint32_t value) {
  uint8_t bytes[5];
  return {bytes, google::protobuf::io::CodedOutputStream::WriteVarint32ToArray(value, bytes)};
}

// For each text field at or below `message`: its path, and an encoding of the message with the token in it.
std::map<std::string, std::string> WithTokenInEachField(const Schema& schema, const std::string& message) {
  std::map<std::string, std::string> encodings;
  for (const Field& field : schema.at(message)) {
    std::map<std::string, std::string> inner;
    if (field.type == "bytes" || field.type == "string") {
      inner[""] = kToken;
    } else if (schema.contains(message + "." + field.type)) {
      inner = WithTokenInEachField(schema, message + "." + field.type);
    } else if (schema.contains("." + field.type)) {
      inner = WithTokenInEachField(schema, "." + field.type);
    }
    for (const auto& [path, bytes] : inner)
      encodings["." + field.name + path] = Varint(field.number << 3 | 2) + Varint(bytes.size()) + bytes;
  }
  return encodings;
}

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
  const std::map<std::string, std::string> encodings = WithTokenInEachField(ReadSchema(), ".Record");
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
