// Formats figures for people, and makes the text that comes from a job safe to print.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>
#include <string_view>

namespace stallwatch {

std::string FormatDuration(double seconds);                      // "35 ms", "8.9 s", "1 h 40 min"
std::string FormatFineDuration(double seconds);                  // "12.3 ms", so that close times differ
std::string FormatCount(uint64_t count);                         // "8,192"
std::string FormatCount(uint64_t count, std::string_view noun);  // "1 step", "8,192 steps"
std::string FormatFigure(double figure);                         // "0.25", "3", "15.9", "1,590"
std::string FormatLargeCount(double count);                      // "950", "12.5K", "124M", "7.24B"
std::string FormatFlops(double flops);                           // "138 TFLOP"
std::string FormatPercent(double share);                         // "94%"
std::string FormatFactor(double factor);                         // "1.4x", "24x"
std::string FormatBytes(double bytes);                           // "512 B", "8.0 MiB"
std::string FormatMib(double mebibytes);
std::string FormatRanks(std::span<const uint32_t> sorted_ranks);  // "rank 3", "ranks 0-5, 7"
std::string SignalName(uint32_t signal);                          // "SIGKILL"

// Returns the readable form of a C++ symbol, and any other name as it is.
std::string Demangle(const std::string& symbol);

bool ContainsAny(std::string_view text, std::initializer_list<std::string_view> parts);

// Keeps at most `limit` bytes, and puts "..." in place of the rest.
std::string Shorten(std::string_view text, size_t limit);

// Quotes `text` if a shell would otherwise split or expand it.
std::string ShellWord(std::string_view text);

// Escapes control characters and invalid UTF-8, so that a job's text cannot steer a terminal.
std::string Printable(std::string_view text);

}  // namespace stallwatch
