#include "collector/base/background_thread.h"

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

namespace stallwatch {

using Clock = std::chrono::steady_clock;

struct BackgroundThread::State {
  std::mutex mutex;
  std::condition_variable changed;
  // A task stays at the front of the queue while it runs.
  std::deque<std::function<void()>> tasks;
  Clock::time_point busy_since;
  bool has_started = false;
  bool is_ending = false;
};

BackgroundThread::BackgroundThread() : state_(std::make_shared<State>()) {}

BackgroundThread::~BackgroundThread() {
  const std::lock_guard lock(state_->mutex);
  state_->is_ending = true;
  state_->changed.notify_all();
}

void BackgroundThread::Serve(const std::shared_ptr<State>& state) {
  std::unique_lock lock(state->mutex);
  for (;;) {
    state->changed.wait(lock, [&] { return !state->tasks.empty() || state->is_ending; });
    if (state->tasks.empty()) return;
    std::function<void()> task = std::move(state->tasks.front());
    lock.unlock();
    task();
    // The task is destroyed outside the lock, since closing a file that it owns can block too.
    task = nullptr;
    lock.lock();
    state->tasks.pop_front();
    state->changed.notify_all();
  }
}

void BackgroundThread::Post(std::function<void()> task) {
  const std::lock_guard lock(state_->mutex);
  if (state_->tasks.empty()) state_->busy_since = Clock::now();
  state_->tasks.push_back(std::move(task));
  if (!state_->has_started) std::thread(Serve, state_).detach();
  state_->has_started = true;
  state_->changed.notify_all();
}

bool BackgroundThread::Await(uint64_t patience_ns) const {
  std::unique_lock lock(state_->mutex);
  return state_->changed.wait_until(lock, state_->busy_since + std::chrono::nanoseconds(patience_ns),
                                    [&] { return state_->tasks.empty(); });
}

uint64_t BackgroundThread::BusyNs() const {
  const std::lock_guard lock(state_->mutex);
  if (state_->tasks.empty()) return 0;
  return std::max<int64_t>(std::chrono::nanoseconds(Clock::now() - state_->busy_since).count(), 1);
}

}  // namespace stallwatch
