#include "shim/core/plain_boundary.h"

#include <memory>
#include <random>

#include "collector/live/rings/ring_reader.h"
#include "proto/records.pb.h"
#include "tests/unit/catch.h"

namespace stallwatch::shim {
namespace {

constexpr uint64_t kWidest = (uint64_t{1} << 56) - 1;
constexpr uint32_t kWidestNarrow = (1 << 21) - 1;
constexpr PlainBoundary kFullest{kWidest, wire::Event::kTakesOver, kWidestNarrow, kWidest, kWidestNarrow};

// Returns the ring's records as protobuf's own library would have encoded them.
std::vector<std::string> Reencode(Ring& ring) {
  std::vector<std::string> records;
  REQUIRE(DrainRing(ring, [&](std::string_view bytes) {
    pb::Record record;
    REQUIRE(record.ParseFromString(std::string(bytes)));
    records.push_back(record.SerializeAsString());
  }));
  return records;
}

std::string EncodeWithLibrary(const PlainBoundary& plain) {
  pb::Record record;
  record.set_time_ns(plain.time_ns);
  pb::Boundary& boundary = *record.mutable_boundary();
  boundary.set_event(static_cast<pb::Boundary::Event>(plain.event));
  boundary.set_flags(plain.flags);
  boundary.set_optimizer(plain.optimizer);
  if (plain.launches != 0) {
    pb::Count& count = *boundary.add_counts();
    count.set_counter(pb::COUNTER_LAUNCHES);
    count.set_value(plain.launches);
  }
  return record.SerializeAsString();
}

TEST_CASE("a plain boundary decodes to the numbers that were written, at every width") {
  const auto ring = std::make_unique<Ring>();
  std::mt19937_64 random(1);
  const auto up_to = [&](uint64_t widest) { return (random() & widest) >> random() % 64; };
  for (int round = 0; round < 2000; ++round) {
    const PlainBoundary boundary{up_to(kWidest), static_cast<wire::Event>(random() % 16),
                                 static_cast<uint32_t>(up_to(kWidestNarrow)), up_to(kWidest),
                                 up_to(kWidestNarrow)};
    REQUIRE(WritePlainBoundary(*ring, boundary));
    REQUIRE(WritePlainBoundary(*ring, kFullest));
    REQUIRE(Reencode(*ring) == std::vector{EncodeWithLibrary(boundary), EncodeWithLibrary(kFullest)});
  }
}

TEST_CASE("a plain boundary with too wide a number is refused") {
  const auto ring = std::make_unique<Ring>();
  CHECK_FALSE(WritePlainBoundary(*ring, {.time_ns = kWidest + 1}));
  CHECK_FALSE(WritePlainBoundary(*ring, {.flags = kWidestNarrow + 1}));
  CHECK_FALSE(WritePlainBoundary(*ring, {.optimizer = kWidest + 1}));
  CHECK_FALSE(WritePlainBoundary(*ring, {.launches = kWidestNarrow + 1}));
  CHECK(ring->written == 0);
}

TEST_CASE("a plain boundary touches neither unread bytes nor any beyond the ring's end") {
  const auto rings = std::make_unique<Ring[]>(2);
  Ring& ring = rings[0];
  int written = 0;
  for (uint64_t room = 1; room < 100; ++room) {
    ring.read = ring.written = Ring::kBytes - room;
    written += WritePlainBoundary(ring, kFullest) ? 1 : 0;
    CHECK(rings[1].written == 0);

    ring.read = room;
    ring.written = Ring::kBytes;
    ring.bytes[room] = 'x';
    written += WritePlainBoundary(ring, kFullest) ? 1 : 0;
    CHECK(ring.bytes[room] == 'x');
  }
  CHECK(written > 0);
}

}  // namespace
}  // namespace stallwatch::shim
