// Writes to one of the job's stderr streams from a thread of its own, since that may be a pipe that nobody
// reads. Making it non-blocking would change the job's own writes.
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

  // Whole lines. Dropped if very much is waiting.
  void Write(const std::string& text);
  // Waits until all is written, unless the stream has already held up a write for `patience_ns`.
  void Drain(uint64_t patience_ns) const { thread_.Await(patience_ns); }

  int descriptor() const { return stream_->descriptor.get(); }
  // A pipe or a socket, whose reader waits until every writer has closed it.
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
