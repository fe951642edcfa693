// The trace's files, as docs/trace-format.md specifies them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

namespace stallwatch {

// Like PNG's, it shows a transfer that changed line endings or cleared the top bit.
inline constexpr std::string_view kTraceMagic = "\x89SWT\r\n\x1A\n";
inline constexpr uint32_t kTraceVersion = 1;
inline constexpr std::string_view kTraceExtension = ".swt";
inline constexpr std::string_view kSegmentExtension = ".swd";

// In a run's folder, while `stallwatch stacks` waits for its answer.
inline constexpr std::string_view kStacksRequestName = "stacks.request";

// The writer closes a chunk at 256 KiB, so this bounds only what a damaged file can make the reader allocate.
inline constexpr size_t kLargestChunk = 4 << 20;

// trace.swt has trace.1.swd, trace.2.swd and so on.
inline std::filesystem::path SegmentPath(std::filesystem::path trace, uint32_t segment) {
  return trace.replace_extension(std::to_string(segment) + std::string(kSegmentExtension));
}

}  // namespace stallwatch
