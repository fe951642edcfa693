#include "collector/live/console.h"

#include <unistd.h>

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "collector/common/file.h"

namespace stallwatch {

struct Console::Queue {
  std::mutex mutex;
  std::condition_variable changed;
  std::string waiting;
  bool writing = false;
};

Console::Console() : queue_(std::make_shared<Queue>()) {
  std::thread([queue = queue_] {
    for (std::unique_lock lock(queue->mutex);; queue->changed.notify_all()) {
      queue->changed.wait(lock, [&] { return !queue->waiting.empty(); });
      const std::string text = std::exchange(queue->waiting, {});
      queue->writing = true;
      lock.unlock();
      WriteAll(STDERR_FILENO, text);
      lock.lock();
      queue->writing = false;
    }
  }).detach();
}

void Console::Write(const std::string& text) {
  constexpr size_t kMostWaitingBytes = 1 << 20;
  const std::lock_guard lock(queue_->mutex);
  if (queue_->waiting.size() < kMostWaitingBytes) queue_->waiting += text;
  queue_->changed.notify_all();
}

void Console::Drain(uint64_t timeout_ns) {
  std::unique_lock lock(queue_->mutex);
  queue_->changed.wait_for(lock, std::chrono::nanoseconds(timeout_ns),
                           [&] { return queue_->waiting.empty() && !queue_->writing; });
}

}  // namespace stallwatch
