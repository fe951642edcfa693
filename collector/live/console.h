// Writes the collector's messages to one of the job's stderr streams.
//
// The stream may be a pipe that nobody reads, or a file on a file system that hangs, so the writing is done
// on a thread of its own. The descriptor cannot be made non-blocking, since the job shares that flag and its
// own writes would begin to fail.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>

#include "collector/base/background_thread.h"
#include "collector/base/file.h"
#include "collector/render/finding_text.h"

namespace stallwatch {

class Console {
 public:
  explicit Console(Descriptor descriptor);
  // Closes the descriptor once all has been written.
  ~Console();

  // Queues whole lines. They are dropped if 1 MiB is already waiting.
  void Write(const std::string& text);
  // Waits until all is written, unless the stream has already held up a write for `timeout_ns`.
  void Drain(uint64_t timeout_ns) const { thread_.Await(timeout_ns); }

  int descriptor() const { return stream_->descriptor.get(); }
  // Returns whether the stream is a pipe or a socket, whose reader waits until every writer has closed it.
  bool has_reader() const { return has_reader_; }
  Colour colour() const { return colour_; }

 private:
  struct Stream {
    Descriptor descriptor;
    std::atomic<size_t> waiting_bytes = 0;
  };

  std::shared_ptr<Stream> stream_;
  bool has_reader_;
  Colour colour_;
  BackgroundThread thread_;
};

}  // namespace stallwatch
