#include "shim/core/step_clock.h"

#include <algorithm>
#include <cstdlib>

#include "tests/unit/catch.h"

namespace stallwatch::shim {
namespace {

struct Machine {
  static uint64_t Ticks() { return ticks; }
  static uint64_t Ns() {
    ++readings;
    const uint64_t read_ns = ns;
    Pass(reading_ns);
    return read_ns;
  }
  static void Pass(uint64_t time_ns) {
    ns += time_ns;
    ticks += time_ns * ticks_per_ns;
  }

  static inline uint64_t ns, ticks, ticks_per_ns, reading_ns, readings;
};

struct Fixture {
  Fixture() {
    Machine::ns = 900 * kSecond;
    Machine::ticks = 12345;
    Machine::ticks_per_ns = 3;
    Machine::reading_ns = 30;
    WorstError(1000);
    Machine::readings = 0;
  }

  // Over boundaries that are 30 us apart.
  int64_t WorstError(int boundaries) {
    int64_t worst = 0;
    for (int boundary = 0; boundary < boundaries; ++boundary) {
      Machine::Pass(30 * kMicrosecond);
      const uint64_t true_ns = Machine::ns;
      worst = std::max(worst, std::abs(static_cast<int64_t>(clock.NowNs() - true_ns)));
    }
    return worst;
  }

  TickClock<Machine> clock;
};

TEST_CASE_METHOD(Fixture, "The step clock keeps time with few readings") {
  CHECK(WorstError(100'000) < 200);
  CHECK(Machine::readings < 2000);
}

TEST_CASE_METHOD(Fixture, "The step clock follows a machine that was suspended or moved") {
  SECTION("ticks went on") { Machine::ticks += 3600 * kSecond; }
  SECTION("ticks began again") { Machine::ticks = 0; }
  SECTION("ticks have another rate") {
    Machine::ticks_per_ns = 2;
    Machine::Pass(kSecond);
  }
  SECTION("an hour passed") { Machine::Pass(3600 * kSecond); }
  CHECK(WorstError(100'000) < 200);
  CHECK(Machine::readings < 2000);
}

TEST_CASE_METHOD(Fixture, "The step clock learns nothing from interrupted readings") {
  Machine::reading_ns = 50 * kMicrosecond;
  CHECK(WorstError(1000) < 200);
  Machine::reading_ns = 30;
  CHECK(WorstError(1000) < 200);
}

TEST_CASE("Without ticks, the step clock reads the kernel's each time") {
  StepClock clock;
  for (int reading = 0; reading < 1000; ++reading) {
    const uint64_t before_ns = NowNs();
    const uint64_t now_ns = clock.NowNs();
    REQUIRE((before_ns <= now_ns && now_ns <= NowNs()));
  }
}

}  // namespace
}  // namespace stallwatch::shim
