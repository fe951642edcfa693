// Mutates a protobuf message field by field, so that it still parses. It knows the wire format but no schema,
// because the lite runtime has no reflection.
#include <algorithm>
#include <cstdint>
#include <optional>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>
#include <random>
#include <string>
#include <vector>

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t room);

namespace stallwatch {
namespace {

using Type = protozero::pbf_wire_type;
using Random = std::mt19937_64;

// New fields get numbers up to this one.
constexpr uint32_t kFieldNumbers = 64;

struct Field {
  uint32_t number = 1;
  Type type = Type::varint;
  uint64_t value = 0;
  std::string bytes;
};

std::optional<std::vector<Field>> Parse(const std::string& message) try {
  std::vector<Field> fields;
  for (protozero::pbf_reader reader(message); reader.next();) {
    Field& field = fields.emplace_back(Field{.number = reader.tag(), .type = reader.wire_type()});
    if (field.type == Type::fixed32) return std::nullopt;
    if (field.type == Type::varint) field.value = reader.get_uint64();
    if (field.type == Type::fixed64) field.value = reader.get_fixed64();
    if (field.type == Type::length_delimited) field.bytes = reader.get_bytes();
  }
  return fields;
} catch (const protozero::exception&) {
  return std::nullopt;
}

std::string Serialise(const std::vector<Field>& fields) {
  std::string message;
  protozero::pbf_writer writer(message);
  for (const Field& field : fields) {
    if (field.type == Type::varint) writer.add_uint64(field.number, field.value);
    if (field.type == Type::fixed64) writer.add_fixed64(field.number, field.value);
    if (field.type == Type::length_delimited) writer.add_bytes(field.number, field.bytes);
  }
  return message;
}

uint64_t NewValue(uint64_t old, Random& random) {
  const uint64_t power = uint64_t{1} << (random() % 64);
  const uint64_t choices[] = {0,     1,         random() % 32, old + 1,          old * 100,  old / 100,
                              power, power - 1, UINT32_MAX,    random() % power, UINT64_MAX, INT64_MAX};
  return choices[random() % std::size(choices)];
}

Field NewField(Random& random, int depth) {
  Field field{.number = static_cast<uint32_t>(1 + random() % (random() % 2 == 0 ? 8 : kFieldNumbers)),
              .type = random() % 16 == 0 ? Type::fixed64 : Type::varint,
              .value = NewValue(0, random)};
  if (depth == 0 || random() % 2 == 0) return field;
  std::vector<Field> inner(random() % 6);
  for (Field& each : inner) each = NewField(random, depth - 1);
  field.type = Type::length_delimited;
  field.bytes = Serialise(inner);
  return field;
}

void MutateBytes(std::string& bytes, Random& random) {
  const size_t size = bytes.size();
  bytes.resize(size + 1 + random() % 16);
  bytes.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(bytes.data()), size, bytes.size()));
}

void Mutate(std::string& message, Random& random, int depth) {
  std::optional<std::vector<Field>> fields = Parse(message);
  if (!fields || random() % 16 == 0) return MutateBytes(message, random);
  const auto any = [&] { return fields->begin() + random() % fields->size(); };
  // The outermost message has only records, so little is gained by changing it.
  const uint64_t choice = random() % (depth == 0 ? 16 : 6);
  if (fields->empty() || (choice == 0 && depth > 0)) {
    fields->push_back(NewField(random, 2));
  } else if (choice <= 1 && random() % 2 == 0) {
    fields->erase(any());
  } else if (choice <= 2 && depth == 0) {
    const Field copy = *any();
    fields->insert(any(), 1 + random() % 3, copy);
  } else if (Field& field = *any(); field.type == Type::length_delimited) {
    Mutate(field.bytes, random, depth + 1);
  } else {
    field.value = NewValue(field.value, random);
  }
  message = Serialise(*fields);
}

}  // namespace
}  // namespace stallwatch

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t room, unsigned seed) {
  stallwatch::Random random(seed);
  std::string message(reinterpret_cast<char*>(data), size);
  // An input takes milliseconds to run, so each tries several changes.
  for (uint64_t changes = 1 << (random() % 5); changes > 0; --changes) stallwatch::Mutate(message, random, 0);
  if (message.size() > room) return LLVMFuzzerMutate(data, size, room);
  std::ranges::copy(message, data);
  return message.size();
}
