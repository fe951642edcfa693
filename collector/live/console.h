// Writes to the job's stderr from a thread of its own, since that may be a pipe that nobody reads. Making it
// non-blocking would change the job's own writes.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

namespace stallwatch {

class Console {
 public:
  Console();

  // Whole lines. Dropped if very much is waiting.
  void Write(const std::string& text);
  // Waits until all is written, or for `timeout_ns`.
  void Drain(uint64_t timeout_ns);

 private:
  struct Queue;

  std::shared_ptr<Queue> queue_;  // the thread may outlive this, blocked in a write
};

}  // namespace stallwatch
