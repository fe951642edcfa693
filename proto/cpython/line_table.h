// Decodes CPython's three line table formats. `next_byte()` gives the table's bytes, then -1.
// Lines are unsigned on the way, so that garbage may wrap.
#pragma once

#include <cstdint>

namespace stallwatch {
namespace line_table {

// Up to Python 3.9, the table has pairs of the bytes until the line changes and the change of line.
uint32_t FindInLnotab(uint32_t line, int instruction, auto& next_byte) {
  for (int address = 0;;) {
    const int length = next_byte();
    const int change = next_byte();
    address += length;
    if (change < 0 || address > instruction) return line;
    line += static_cast<int8_t>(change);
  }
}

// In Python 3.10, the table has pairs of the length of a range and the change of line at its start.
uint32_t FindInRanges(uint32_t line, int instruction, auto& next_byte) {
  constexpr int8_t kNoLine = -128;
  for (int end = 0; end <= instruction;) {
    const int length = next_byte();
    const int change = next_byte();
    if (change < 0) break;
    if (static_cast<int8_t>(change) != kNoLine) line += static_cast<int8_t>(change);
    end += length;
  }
  return line;
}

int ReadSignedVarint(auto& next_byte) {
  uint32_t value = 0;
  for (int shift = 0; shift < 24; shift += 6) {
    const int byte = next_byte();
    if (byte < 0) break;
    value |= static_cast<uint32_t>(byte & 0x3F) << shift;
    if ((byte & 0x40) == 0) break;
  }
  const int magnitude = static_cast<int>(value >> 1);
  return (value & 1) != 0 ? -magnitude : magnitude;
}

// From Python 3.11, only the first byte of an entry has its top bit set, and that byte holds a form and a
// length.
uint32_t FindInLocations(uint32_t line, int instruction, auto& next_byte) {
  constexpr int kFirstOneLineForm = 10;
  constexpr int kNoColumnsForm = 13;
  constexpr int kLongForm = 14;
  for (int end = 0; end <= instruction;) {
    const int byte = next_byte();
    if (byte < 0) break;
    if ((byte & 0x80) == 0) continue;
    const int form = (byte >> 3) & 15;
    if (form == kNoColumnsForm || form == kLongForm) {
      line += ReadSignedVarint(next_byte);
    } else if (form >= kFirstOneLineForm && form < kNoColumnsForm) {
      line += form - kFirstOneLineForm;
    }
    end += 2 * ((byte & 7) + 1);
  }
  return line;
}

}  // namespace line_table

int FindLine(int minor_version, int first_line, int instruction, auto& next_byte) {
  using namespace line_table;
  if (minor_version >= 11) return static_cast<int>(FindInLocations(first_line, instruction, next_byte));
  if (minor_version == 10) return static_cast<int>(FindInRanges(first_line, instruction, next_byte));
  return static_cast<int>(FindInLnotab(first_line, instruction, next_byte));
}

}  // namespace stallwatch
