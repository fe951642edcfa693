// The names and constants of a trace's files, which docs/trace-format.md specifies. Traces outlive releases,
// so a change to the magic, the version or an extension decides which existing files can still be opened.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

namespace stallwatch {

// Like PNG's signature, the magic reveals a transfer that changed line endings or cleared the top bit.
inline constexpr std::string_view kTraceMagic = "\x89SWT\r\n\x1A\n";
inline constexpr uint32_t kTraceVersion = 1;
inline constexpr std::string_view kTraceExtension = ".swt";
inline constexpr std::string_view kSegmentExtension = ".swd";

// `stallwatch stacks` puts a file of this name into a run's folder, and the collector writes its answer
// there.
inline constexpr std::string_view kStacksRequestName = "stacks.request";

// The writer closes a chunk at 256 KiB. This limit bounds what a damaged file can make the reader allocate.
inline constexpr size_t kMaxChunkBytes = 4 << 20;

// The segments of trace.swt are trace.1.swd, trace.2.swd and so on.
inline std::filesystem::path SegmentPath(std::filesystem::path trace, uint32_t segment) {
  return trace.replace_extension(std::to_string(segment) + std::string(kSegmentExtension));
}

}  // namespace stallwatch
