#include "shim/hooks/cuda/launch_table.h"

#include <memory>

#include "tests/unit/catch.h"

namespace stallwatch::shim {
namespace {

TEST_CASE("every kernel of a full table keeps its own row, also where the first page has no room for it") {
  const auto index = std::make_unique<RowIndex>();
  const auto key_of = [](uint32_t row) { return uintptr_t{0x7F0000000000} + uintptr_t{row} * 48; };
  uint32_t given_twice = 0;
  for (uint32_t row = 1; row < LaunchTable::kRows; ++row) {
    RowIndex::Entry& entry = index->Find(key_of(row));
    given_twice += entry.row != 0 ? 1 : 0;
    entry = {key_of(row), row};
  }
  uint32_t wrong = 0;
  for (uint32_t row = 1; row < LaunchTable::kRows; ++row)
    wrong += index->Find(key_of(row)).row != row ? 1 : 0;
  CHECK(given_twice == 0);
  CHECK(wrong == 0);
  CHECK(index->Find(key_of(LaunchTable::kRows)).row == 0);
}

}  // namespace
}  // namespace stallwatch::shim
