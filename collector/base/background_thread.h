// Runs work that may block for good, so that the collector's loop does not.
//
// Any call on a file can hang, and on a cluster it does so just when an alert is needed: the job and its
// collector share the file system that has stopped answering. The loop therefore hands such calls to a
// BackgroundThread, and waits only for a while. A task may outlive its caller, and must own all that it uses.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <type_traits>

namespace stallwatch {

class BackgroundThread {
 public:
  BackgroundThread();
  // The destructor does not wait. The thread ends once it has done its tasks.
  ~BackgroundThread();
  BackgroundThread(const BackgroundThread&) = delete;
  BackgroundThread& operator=(const BackgroundThread&) = delete;

  // Tasks run in the order in which they were posted.
  void Post(std::function<void()> task);

  // Waits for all tasks, and returns whether they are done. The wait ends once the thread has been busy for
  // `patience_ns`, so a hang delays the first call and not every later one.
  bool Await(uint64_t patience_ns) const;

  // Returns how long the thread has had tasks without a break, or 0 if it has none.
  uint64_t BusyNs() const;

  // Runs `task` and returns its result, or nothing if it or an earlier task takes too long.
  template <typename Task>
  std::optional<std::invoke_result_t<Task>> Try(uint64_t patience_ns, Task task) {
    if (!Await(patience_ns)) return std::nullopt;
    const auto result = std::make_shared<std::optional<std::invoke_result_t<Task>>>();
    Post([result, task = std::move(task)] { result->emplace(task()); });
    if (!Await(patience_ns)) return std::nullopt;
    return std::move(*result);
  }

 private:
  struct State;

  static void Serve(const std::shared_ptr<State>& state);

  std::shared_ptr<State> state_;
};

}  // namespace stallwatch
