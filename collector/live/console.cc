#include "collector/live/console.h"

#include <fcntl.h>
#include <sys/socket.h>

namespace stallwatch {
namespace {

// This avoids `fstat`, which for a log file would ask a file system that may hang.
bool IsPipeOrSocket(int descriptor) {
  int type = 0;
  socklen_t size = sizeof(type);
  return fcntl(descriptor, F_GETPIPE_SZ) >= 0 ||
         getsockopt(descriptor, SOL_SOCKET, SO_TYPE, &type, &size) == 0;
}

}  // namespace

Console::Console(Descriptor descriptor)
    : stream_(std::make_shared<Stream>(std::move(descriptor))),
      has_reader_(IsPipeOrSocket(stream_->descriptor.get())),
      colour_(ColourFor(stream_->descriptor.get())) {}

Console::~Console() {
  // The last task owns the stream, so the thread closes it after all earlier writes.
  thread_.Post([stream = std::move(stream_)] {});
}

void Console::Write(const std::string& text) {
  constexpr size_t kMaxWaitingBytes = 1 << 20;
  if (stream_->waiting_bytes >= kMaxWaitingBytes) return;
  stream_->waiting_bytes += text.size();
  thread_.Post([stream = stream_, text] {
    WriteAll(stream->descriptor.get(), text);
    stream->waiting_bytes -= text.size();
  });
}

}  // namespace stallwatch
