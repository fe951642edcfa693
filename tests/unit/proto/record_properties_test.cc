#include "proto/record_properties.h"

#include "tests/unit/catch.h"
#include "tests/unit/schema.h"

namespace stallwatch {
namespace {

// By the schema's habit, such a field is named `stack` or `kernels`, or ends in one of those words.
std::map<std::string, std::string> RecordsWithId(const std::string& word, uint32_t id) {
  return RecordsWithOneField([&](const SchemaField& field) {
    const bool refers =
        field.type.starts_with("uint") && (field.name.ends_with(word) || field.name.ends_with(word + "s"));
    return refers ? EncodeNumber(field.number, id) : "";
  });
}

pb::Record ParsedRecord(const std::string& bytes) {
  pb::Record record;
  REQUIRE(record.ParseFromString(bytes));
  return record;
}

TEST_CASE("every field that refers to a stack or a kernel is renumbered, and as that kind") {
  const IdChanges changes = {.stack = [](uint64_t id) { return 2 * id; },
                             .kernel = [](uint32_t id) { return 3 * id; }};
  for (const auto& [word, changed_id] : std::map<std::string, uint32_t>{{"stack", 14}, {"kernel", 21}}) {
    const std::map<std::string, std::string> expected = RecordsWithId(word, changed_id);
    REQUIRE(expected.size() > 5);
    for (const auto& [path, bytes] : RecordsWithId(word, 7)) {
      if (path == ".gpu_step.kernels") continue;  // a count
      INFO(path);
      pb::Record record = ParsedRecord(bytes);
      ChangeIds(record, changes);
      CHECK(record.SerializeAsString() == ParsedRecord(expected.at(path)).SerializeAsString());
    }
  }
}

}  // namespace
}  // namespace stallwatch
