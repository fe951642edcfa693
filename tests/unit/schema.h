// Makes records from the .proto files, so that a test can try every field, also those that are added later.
// The lite runtime of protobuf has no reflection, which is why this reads the files.
#pragma once

#include <absl/strings/str_split.h>
#include <google/protobuf/io/coded_stream.h>

#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "tests/unit/scratch.h"

namespace stallwatch {

struct SchemaField {
  std::string type;
  std::string name;
  uint32_t number;
};

// Holds the fields of each message, by its dotted name.
using Schema = std::map<std::string, std::vector<SchemaField>>;
// Returns the field encoded with a value, or "" to leave the field out.
using FieldEncoder = std::function<std::string(const SchemaField&)>;

inline Schema ReadSchema() {
  Schema schema;
  for (const std::filesystem::path& file : std::filesystem::directory_iterator(STALLWATCH_PROTO_FOLDER)) {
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

inline std::string EncodeVarint(uint32_t value) {
  uint8_t bytes[5];
  return {bytes, google::protobuf::io::CodedOutputStream::WriteVarint32ToArray(value, bytes)};
}

inline std::string EncodeNumber(uint32_t field, uint32_t value) {
  return EncodeVarint(field << 3) + EncodeVarint(value);
}

inline std::string EncodeBytes(uint32_t field, const std::string& bytes) {
  return EncodeVarint(field << 3 | 2) + EncodeVarint(bytes.size()) + bytes;
}

inline std::map<std::string, std::string> MessagesWithOneField(const Schema& schema,
                                                               const std::string& message,
                                                               const FieldEncoder& encode) {
  std::map<std::string, std::string> encodings;
  for (const SchemaField& field : schema.at(message)) {
    const std::string nested = message + "." + field.type;
    const std::string type = schema.contains(nested) ? nested : "." + field.type;
    if (schema.contains(type)) {
      for (const auto& [path, bytes] : MessagesWithOneField(schema, type, encode))
        encodings["." + field.name + path] = EncodeBytes(field.number, bytes);
    } else if (const std::string bytes = encode(field); !bytes.empty()) {
      encodings["." + field.name] = bytes;
    }
  }
  return encodings;
}

// For each field at any depth that `encode` gives a value: the field's path, and a record with that field
// alone.
inline std::map<std::string, std::string> RecordsWithOneField(const FieldEncoder& encode) {
  return MessagesWithOneField(ReadSchema(), ".Record", encode);
}

}  // namespace stallwatch
