#include "collector/common/numbers.h"

#include <cmath>

#include "tests/unit/catch.h"

namespace stallwatch {
namespace {

TEST_CASE("any figure becomes a whole number") {
  CHECK(Whole(7.9) == 7);
  CHECK(Whole(-3) == 0);
  CHECK(Whole(NAN) == 0);
  CHECK(Whole(1e23) == uint64_t{1} << 62);
  CHECK(Whole(INFINITY) == uint64_t{1} << 62);
}

}  // namespace
}  // namespace stallwatch
