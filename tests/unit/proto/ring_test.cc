#include <memory>
#include <thread>

#include "collector/live/rings/ring_reader.h"
#include "tests/unit/catch.h"

namespace stallwatch {
namespace {

using Texts = std::vector<std::string>;

std::unique_ptr<Ring> RingAt(uint64_t cursor) {
  auto ring = std::make_unique<Ring>();
  ring->read = ring->written = cursor;
  return ring;
}

Texts Drain(Ring& ring, bool is_whole = true) {
  Texts records;
  CHECK(DrainRing(ring, [&](std::string_view record) { records.emplace_back(record); }) == is_whole);
  return records;
}

size_t FillUp(Ring& ring, Priority priority) {
  const std::string kibibyte(1024 - sizeof(Ring::Length), 'x');
  size_t bytes = 0;
  while (ring.Push(kibibyte, priority)) bytes += 1024;
  return bytes;
}

TEST_CASE("a record wraps at any of its bytes, also where the cursors themselves wrap") {
  for (const uint64_t end : {uint64_t{Ring::kBytes}, uint64_t{0}}) {
    for (uint64_t room = 0; room < 24; ++room) {
      const auto ring = RingAt(end - room);
      for (const char* record : {"first", "", "third"}) CHECK(ring->Push(record, Priority::kDetail));
      CHECK(Drain(*ring) == Texts{"first", "", "third"});
      CHECK(Drain(*ring).empty());
    }
  }
}

TEST_CASE("a full ring drops and counts, and takes records again once it is read") {
  const auto ring = RingAt(77);
  CHECK(FillUp(*ring, Priority::kEssential) == Ring::kBytes);
  CHECK_FALSE(ring->Push("", Priority::kEssential));
  CHECK(ring->dropped == 2);
  CHECK(Drain(*ring).size() == Ring::kBytes / 1024);
  CHECK(ring->Push("later", Priority::kDetail));
  CHECK(Drain(*ring) == Texts{"later"});
}

TEST_CASE("detail leaves the reserved room to essential records") {
  const auto ring = RingAt(0);
  CHECK(FillUp(*ring, Priority::kDetail) == Ring::kBytes - Ring::kReservedBytes);
  CHECK(FillUp(*ring, Priority::kEssential) == Ring::kReservedBytes);
}

TEST_CASE("a record larger than the ring is dropped") {
  const auto ring = RingAt(0);
  CHECK_FALSE(ring->Push(std::string(Ring::kBytes, 'x'), Priority::kEssential));
  CHECK(Drain(*ring).empty());
}

TEST_CASE("corrupt cursors cost what the ring held, and no more") {
  for (const uint64_t written : {uint64_t{999}, uint64_t{1002}, uint64_t{1001 + Ring::kBytes}, UINT64_MAX}) {
    const auto ring = RingAt(1000);
    ring->written = written;
    CHECK(ring->Push("lost", Priority::kEssential) == (written == 1002));
    Drain(*ring, /*is_whole=*/false);
    CHECK(ring->Push("found", Priority::kEssential));
    CHECK(Drain(*ring) == Texts{"found"});
  }
}

TEST_CASE("a corrupt length costs the records from it on") {
  const auto ring = RingAt(0);
  for (const char* record : {"kept", "lost", "lost"}) ring->Push(record, Priority::kDetail);
  const Ring::Length huge = UINT32_MAX;
  ring->CopyIn(8, &huge, sizeof(huge));
  CHECK(Drain(*ring, /*is_whole=*/false) == Texts{"kept"});
}

TEST_CASE("a reader beside a writer gets every record that was not dropped, whole and in order") {
  constexpr uint64_t kRecords = 50'000;  // the ring's size 25 times over
  const auto text = [](uint64_t number) { return std::to_string(number) + std::string(number % 512, '.'); };
  const auto ring = RingAt(0);
  uint64_t refused = 0;
  std::thread writer([&] {
    for (uint64_t number = 0; number < kRecords; ++number) {
      for (; !ring->Push(text(number), Priority::kDetail); ++refused) std::this_thread::yield();
    }
  });
  uint64_t read = 0;
  uint64_t wrong = 0;
  while (read < kRecords) {
    if (!DrainRing(*ring, [&](std::string_view record) { wrong += record != text(read++) ? 1 : 0; })) ++wrong;
    std::this_thread::yield();
  }
  writer.join();
  CHECK(wrong == 0);
  CHECK(ring->dropped == refused);
}

}  // namespace
}  // namespace stallwatch
