// A launch joins the last ones without a lock only while no other thread can be launching.
#include "shim/hooks/cuda/launchers.h"

#include <memory>

#include "tests/unit/catch.h"

namespace stallwatch::shim {

// The test plays all the threads itself, so it stands in for the shim's core.
constinit SharedProcess* shared_process = nullptr;
STALLWATCH_THREAD_LOCAL Thread this_thread;

namespace {

struct LaunchingThreads {
  static constexpr uint32_t kStepping = 0;
  static constexpr uint32_t kBackward = 1;
  static constexpr uint32_t kBackwardOfSecondGpu = 2;
  static constexpr uint32_t kPrefetching = 3;

  LaunchingThreads() {
    static const auto shared = std::make_unique<SharedProcess>();
    shared_process = shared.get();
    shared->threads[kBackward].runs_backward = 1;
    shared->threads[kBackwardOfSecondGpu].runs_backward = 1;
    launchers.may_overlap = false;
    for (int step = 0; step < 2; ++step) {
      Launch(kStepping, /*in_backward=*/false);
      Launch(kBackward, /*in_backward=*/true);
    }
  }

  static void Launch(uint32_t thread, bool in_backward, uint32_t device = 0) {
    this_thread = {.shared = &shared_process->threads[thread], .index = thread};
    this_thread.gpu_device = device;
    stepping_position.in_backward = in_backward;
    if (!IsKnownLauncher()) NoteLauncher();
  }
};

TEST_CASE_METHOD(LaunchingThreads, "the stepping thread and the one that runs backward take turns") {
  CHECK(IsKnownLauncher());
  Launch(kStepping, /*in_backward=*/false, /*device=*/3);
  CHECK(shared_process->cuda.stepping_device == 3);
  Launch(kStepping, /*in_backward=*/false, /*device=*/0);
  CHECK(shared_process->cuda.stepping_device == 0);
  CHECK(!launchers.may_overlap);
}

TEST_CASE_METHOD(LaunchingThreads, "a launch out of turn makes all later ones take the lock") {
  SECTION("of another thread") { Launch(kPrefetching, /*in_backward=*/false); }
  SECTION("of a second thread that runs backward") { Launch(kBackwardOfSecondGpu, /*in_backward=*/true); }
  SECTION("of the stepping thread during backward") { Launch(kStepping, /*in_backward=*/true); }
  Launch(kStepping, /*in_backward=*/false);
  CHECK(launchers.may_overlap);
}

}  // namespace
}  // namespace stallwatch::shim
