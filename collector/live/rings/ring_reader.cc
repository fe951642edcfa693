#include "collector/live/rings/ring_reader.h"

#include <string>

namespace stallwatch {

bool DrainRing(Ring& ring, absl::FunctionRef<void(std::string_view)> take) {
  const uint64_t begin = ring.read.load(std::memory_order_relaxed);
  const uint64_t end = ring.written.load(std::memory_order_acquire);  // pairs with Push's release
  if (begin == end) return true;
  std::string bytes(end - begin <= Ring::kBytes ? end - begin : 0, '\0');
  ring.CopyOut(begin, bytes.data(), bytes.size());
  ring.read.store(end, std::memory_order_release);  // pairs with Push's acquire

  std::string_view rest = bytes;
  while (rest.size() >= sizeof(Ring::Length)) {
    Ring::Length length = 0;
    std::memcpy(&length, rest.data(), sizeof(length));
    if (length > rest.size() - sizeof(length)) return false;
    take(rest.substr(sizeof(length), length));
    rest.remove_prefix(sizeof(length) + length);
  }
  return !bytes.empty() && rest.empty();
}

}  // namespace stallwatch
