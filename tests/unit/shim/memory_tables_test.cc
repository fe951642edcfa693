// Holds the shim's tables of memory to plain maps that do the same work slowly.
#include <map>
#include <memory>
#include <random>
#include <vector>

#include "shim/hooks/torch/memory/batch_curve.h"
#include "shim/hooks/torch/memory/block_table.h"
#include "shim/hooks/torch/memory/holder_book.h"
#include "shim/hooks/torch/memory/pool_rest.h"
#include "tests/unit/catch.h"

namespace stallwatch::shim {
namespace {

using Origin = wire::MemoryOrigin;

TEST_CASE("the table of blocks finds just the blocks that are alive, while it grows") {
  const auto table = std::make_unique<BlockTable>();
  std::map<uint64_t, uint64_t> alive;
  std::mt19937_64 random(GENERATE(1, 2));
  uint64_t mistakes = 0;
  for (int turn = 0; turn < 100'000; ++turn) {
    const uint64_t address = (random() % 20'000 + 1) << 9;
    const std::optional<Block> found = table->Remove(address);
    if (const auto known = alive.find(address); known != alive.end()) {
      mistakes += !found || found->bytes != known->second;
      alive.erase(known);
    } else {
      mistakes += found || !table->MakeRoom();
      table->Add({address, alive[address] = random()});
    }
  }
  CHECK(mistakes == 0);
  CHECK(table->size() == alive.size());
}

TEST_CASE("a full table of blocks refuses more, and loses none") {
  const auto table = std::make_unique<BlockTable>();
  uint64_t count = 0;
  while (table->MakeRoom()) table->Add({++count << 12, 1});
  CHECK(count == BlockTable::kMaxBlocks);
  uint64_t found = 0;
  for (uint64_t number = 1; number <= count; ++number) found += table->Remove(number << 12).has_value();
  CHECK(found == count);
  CHECK(table->MakeRoom());
}

TEST_CASE("each holder knows what it had at the peak, and how much of that was fresh") {
  constexpr uint32_t kHolders = 6;
  using Sums = std::map<uint32_t, std::tuple<uint64_t, uint64_t, uint64_t, uint64_t>>;
  const auto book = std::make_unique<HolderBook>();
  for (uint32_t stack = 1; stack <= kHolders; ++stack) REQUIRE(book->Find({.stack = stack}) == stack);
  std::vector<Block> alive;
  Sums at_peak;
  PeakMark peak{};
  uint32_t batch = 0;
  std::mt19937 random(GENERATE(1, 2, 3));
  uint64_t mistakes = 0;
  for (int turn = 0; turn < 3000; ++turn) {
    const uint32_t choice = random() % 20;
    if (choice == 0) {
      ++batch;
    } else if (choice == 1) {
      peak = {peak.number + 1, batch};
      at_peak.clear();
      for (const Block& block : alive) {
        auto& [bytes, fresh_bytes, recent_bytes, blocks] = at_peak[block.holder];
        bytes += block.bytes;
        fresh_bytes += block.batch == batch ? block.bytes : 0;
        recent_bytes += block.batch + 1 == batch ? block.bytes : 0;
        ++blocks;
      }
    } else if (choice % 2 == 0 || alive.empty()) {
      alive.push_back({0, random() % 1000 + 1, static_cast<uint32_t>(random() % kHolders + 1), batch});
      (*book)[alive.back().holder].Count(static_cast<int64_t>(alive.back().bytes), /*age=*/0, batch, peak);
    } else {
      std::swap(alive[random() % alive.size()], alive.back());
      (*book)[alive.back().holder].Count(-static_cast<int64_t>(alive.back().bytes),
                                         batch - alive.back().batch, batch, peak);
      alive.pop_back();
    }
    for (uint32_t holder = 1; holder <= kHolders; ++holder) {
      const Amount amount = (*book)[holder].At(peak);
      mistakes +=
          std::tuple(amount.bytes, amount.fresh_bytes, amount.recent_bytes, amount.blocks) != at_peak[holder];
    }
  }
  CHECK(peak.number > 100);
  CHECK(mistakes == 0);
}

TEST_CASE("a full book has room for holders without a line, and a sweep frees the room of the others") {
  const auto book = std::make_unique<HolderBook>();
  uint64_t stack = 1;
  while (book->Find({.stack = stack}) != 0) ++stack;
  CHECK(stack - 1 == HolderBook::kMaxHolders - HolderBook::kReservedHolders);
  CHECK(book->Find({.origin = Origin::kUpdate}) != 0);

  book->Sweep([](const Holder& holder) { return holder.key().stack == 7; });
  CHECK(book->Find({.stack = 7}) == 7);
  const uint32_t number = book->Find({.stack = stack});
  CHECK(number != 7);
  REQUIRE(number != 0);
  CHECK((*book)[number].key().stack == stack);
}

TEST_CASE("what a rest leaves unlisted is bounded") {
  PoolRest rest;
  const int64_t step_blocks = GENERATE(500, 560, 5000);
  rest.BeginOnHost(500, step_blocks);
  CHECK(rest.max_load() > step_blocks + 64);
  CHECK((rest.max_load() - 500) * rest.largest_block() <= PoolRest::kMaxUnlistedHostBytes);

  constexpr int64_t kGib = 1 << 30;
  rest.End();
  rest.BeginOnGpu(8 * kGib, 80 * kGib);
  CHECK_FALSE(rest.is_on());
  rest.BeginOnGpu(7 * kGib, 80 * kGib);
  CHECK(rest.is_on());
  CHECK(rest.max_load() < 8 * kGib);
}

TEST_CASE("each rest that is ended makes the next wait longer") {
  PoolRest rest;
  for (const int expected : {4, 32, 256}) {
    int reports = 1;
    while (!rest.NoteSteadyReport()) ++reports;
    CHECK(reports == expected);
    rest.BeginOnHost(0, 0);
    CHECK_FALSE(rest.NoteSteadyReport());
    rest.End();
  }
}

TEST_CASE("a curve of any length keeps its peak, and its order") {
  const auto curve = std::make_unique<BatchCurve>();
  const uint64_t blocks = GENERATE(3, 48, 49, 10'001);
  curve->Include(Origin::kTrainedWeight, /*is_fresh=*/false, 5);
  for (const int64_t change : {1, -1}) {
    for (uint64_t block = 0; block < blocks; ++block)
      curve->Change(Origin::kWithGrad, /*is_fresh=*/true, change);
  }
  const std::span<const CurvePoint> points = curve->points();
  CHECK(points.size() >= std::min<uint64_t>(2 * blocks, 48));
  const auto highest = std::ranges::max_element(points, {}, &CurvePoint::total_bytes);
  CHECK(highest->fresh_bytes[static_cast<size_t>(Origin::kWithGrad)] == blocks);
  CHECK(highest->total_bytes == blocks + 5);
  CHECK(std::ranges::is_sorted(points.begin(), highest, {}, &CurvePoint::total_bytes));
  CHECK(std::ranges::is_sorted(highest, points.end(), std::greater(), &CurvePoint::total_bytes));
}

}  // namespace
}  // namespace stallwatch::shim
