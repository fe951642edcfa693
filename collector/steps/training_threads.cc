#include "collector/steps/training_threads.h"

#include <algorithm>

namespace stallwatch {
namespace {

using Boundary = pb::Boundary;

// A server may start a thread for each request. The thread that has rested longest gives way.
constexpr size_t kMaxThreads = 1024;
// Of a longer time between two boundaries, a thread is taken to have rested for the remainder.
constexpr uint64_t kMaxUntimedGapNs = kSecond;

}  // namespace

TrainingThreads::Thread& TrainingThreads::Find(uint32_t number, uint64_t time_ns) {
  if (threads_.size() >= kMaxThreads && !threads_.contains(number)) {
    const auto oldest =
        std::ranges::min_element(threads_, {}, [](const auto& entry) { return entry.second.last_ns; });
    if (oldest->second.untimed != nullptr) oldest->second.untimed->Finish(time_ns, /*clean=*/true);
    threads_.erase(oldest);
  }
  Thread& thread = threads_[number];
  thread.last_ns = time_ns;
  return thread;
}

void TrainingThreads::TakeOver(uint32_t number, uint64_t time_ns) {
  Find(timed_thread_, time_ns).leading_optimizer = timed_.leading_optimizer();
  Thread& thread = Find(number, time_ns);
  if (thread.untimed != nullptr) {
    thread.leading_optimizer = thread.untimed->leading_optimizer();
    // The update that this thread is waiting for will be timed, and must not be counted here too.
    thread.untimed->Finish(time_ns, /*clean=*/false);
    thread.untimed.reset();
  }
  timed_.ChangeThread(thread.leading_optimizer);
  timed_thread_ = number;
}

void TrainingThreads::AddTimed(uint64_t time_ns, const Boundary& boundary) {
  if (boundary.event() == Boundary::TAKES_OVER) return TakeOver(boundary.thread(), time_ns);
  if (boundary.event() == Boundary::BACKWARD_BEGIN) Find(timed_thread_, time_ns).goes_backward = true;
  timed_.AddBoundary(time_ns, boundary);
}

void TrainingThreads::AddUntimed(uint64_t time_ns, const Boundary& boundary) {
  const uint64_t at_work_ns =
      last_untimed_ns_ == 0 ? 0 : std::min(SaturatingSub(time_ns, last_untimed_ns_), kMaxUntimedGapNs);
  last_untimed_ns_ = time_ns;
  if (boundary.event() == Boundary::FORWARD_NO_GRAD) {
    ++inference_.steps;
    inference_.ns += at_work_ns;
    return;
  }
  Thread& thread = Find(boundary.thread(), time_ns);
  thread.goes_backward |= boundary.event() == Boundary::BACKWARD_BEGIN;
  if (!thread.goes_backward) {
    // A thread that has no gradients of its own updates for the stepping thread.
    if (boundary.event() == Boundary::OPTIMIZER_END && timed_.awaits_update())
      timed_.AddBoundary(time_ns, boundary);
    return;
  }
  training_.ns += at_work_ns;
  if (thread.untimed == nullptr) {
    thread.untimed = std::make_unique<StepAssembler>(0, time_ns, [this](const pb::Record& record) {
      if (record.has_step() && !record.step().unfinished()) ++training_.steps;
    });
    thread.untimed->ChangeThread(thread.leading_optimizer);
  }
  // The thread's gradients may be for an optimizer on another thread, whose steps are counted there.
  if ((boundary.flags() & Boundary::HAS_OPTIMIZER) != 0) thread.untimed->ExpectUpdates();
  thread.untimed->AddBoundary(time_ns, boundary);
}

void TrainingThreads::Finish(uint64_t time_ns, bool clean) {
  for (auto& [number, thread] : threads_) {
    if (thread.untimed != nullptr) thread.untimed->Finish(time_ns, clean);
  }
}

}  // namespace stallwatch
