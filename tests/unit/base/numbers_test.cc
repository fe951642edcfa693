#include "collector/base/numbers.h"

#include <cmath>

#include "tests/unit/catch.h"

namespace stallwatch {
namespace {

TEST_CASE("any figure becomes a whole number") {
  CHECK(ClampToU64(7.9) == 7);
  CHECK(ClampToU64(-3) == 0);
  CHECK(ClampToU64(NAN) == 0);
  CHECK(ClampToU64(1e23) == uint64_t{1} << 62);
  CHECK(ClampToU64(INFINITY) == uint64_t{1} << 62);
}

}  // namespace
}  // namespace stallwatch
