// The trace file, as docs/trace-format.md specifies it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace stallwatch {

// Like PNG's, it shows a transfer that changed line endings or cleared the top bit.
inline constexpr std::string_view kTraceMagic = "\x89SWT\r\n\x1A\n";
inline constexpr uint32_t kTraceVersion = 1;
inline constexpr std::string_view kTraceExtension = ".swt";

// The writer closes a chunk at 256 KiB, so this bounds only what a damaged file can make the reader allocate.
inline constexpr size_t kLargestChunk = 16 << 20;

}  // namespace stallwatch
