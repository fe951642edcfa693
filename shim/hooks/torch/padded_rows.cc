#include "shim/hooks/torch/padded_rows.h"

#include <algorithm>
#include <cstring>

#include "shim/core/thread.h"

namespace stallwatch::shim {
namespace {

constexpr uint8_t kInt32Type = 3;
constexpr uint8_t kInt64Type = 4;
constexpr int64_t kShortestPaddedRow = 16;
// Reading this many ids takes some tenths of a millisecond. Of a larger batch, only the first rows are read.
constexpr int64_t kMaxIdsRead = 1 << 16;
// Before its padding, text changes its id at most places, and a mask at hardly any.
constexpr double kMinShareOfChanges = 0.5;

// A matrix of ids, whose strides are in bytes and may be negative, so that rows can be read backwards.
struct IdRows {
  int64_t At(int64_t row, int64_t place) const {
    int64_t id = 0;
    std::memcpy(&id, reinterpret_cast<const void*>(address + row * row_stride + place * place_stride),
                id_size);
    return id_size == sizeof(int32_t) ? static_cast<int32_t>(id) : id;
  }
  IdRows Reversed() const {
    return {address + (length - 1) * place_stride, id_size, rows, length, row_stride, -place_stride};
  }
  IdRows Transposed() const { return {address, id_size, length, rows, place_stride, row_stride}; }

  uint64_t address;
  int64_t id_size;
  int64_t rows;
  int64_t length;
  int64_t row_stride;
  int64_t place_stride;
};

struct Padding {
  double share = 0;
  int64_t longest_row = 0;
};

// A mapped file may have been cut short under the tensor. Each page is checked once, since a check is a
// system call, and ids that are spread over very many pages are left alone.
bool IsReadable(const IdRows& ids) {
  constexpr int64_t kPageBytes = 4096;
  constexpr int64_t kMaxBytesChecked = 8 << 20;
  const int64_t last =
      (ids.rows - 1) * ids.row_stride + (ids.length - 1) * ids.place_stride + ids.id_size - 1;
  if (last > kMaxBytesChecked) return false;
  const KeptErrno kept;
  CheckedMemory memory;
  char byte = 0;
  for (int64_t offset = 0; offset < last + kPageBytes; offset += kPageBytes) {
    if (!memory.Read(ids.address + std::min(offset, last), &byte, 1)) return false;
  }
  return true;
}

// The first row that ends with one value twice gives the value of the padding.
std::optional<int64_t> FindPadId(const IdRows& ids) {
  for (int64_t row = 0; row < ids.rows; ++row) {
    const int64_t last = ids.At(row, ids.length - 1);
    if (last == ids.At(row, ids.length - 2)) return last;
  }
  return std::nullopt;
}

Padding PaddingAtEnd(IdRows ids) {
  if (ids.length < kShortestPaddedRow || ids.length > kMaxIdsRead) return {};
  ids.rows = std::min(ids.rows, kMaxIdsRead / ids.length);
  const int64_t pad_id = FindPadId(ids).value_or(-1);
  if (pad_id < 0) return {};
  int64_t tokens = 0;
  int64_t changes = 0;
  int64_t longest_row = 0;
  for (int64_t row = 0; row < ids.rows; ++row) {
    int64_t length = ids.length;
    while (length > 0 && ids.At(row, length - 1) == pad_id) --length;
    for (int64_t place = 1; place < length; ++place)
      changes += ids.At(row, place) != ids.At(row, place - 1) ? 1 : 0;
    tokens += length;
    longest_row = std::max(longest_row, length);
  }
  if (changes == 0 || changes < kMinShareOfChanges * tokens) return {};
  return {1 - 1.0 * tokens / (ids.rows * ids.length), longest_row};
}

// Text without any padding changes its id at most places, and not by one as positions do.
bool IsFullOfText(IdRows ids) {
  ids.length = std::min(ids.length, kMaxIdsRead);
  ids.rows = std::min(ids.rows, kMaxIdsRead / ids.length);
  int64_t jumps = 0;
  for (int64_t row = 0; row < ids.rows; ++row) {
    for (int64_t place = 1; place < ids.length; ++place) {
      const uint64_t rise = static_cast<uint64_t>(ids.At(row, place)) - ids.At(row, place - 1);
      jumps += rise > 1 ? 1 : 0;
    }
  }
  return jumps > kMinShareOfChanges * ids.rows * (ids.length - 1);
}

}  // namespace

void MeasurePadding(const TensorView& tensor, ArgumentRecord& record) {
  const bool has_ids = tensor.type() == kInt32Type || tensor.type() == kInt64Type;
  if (!has_ids || !tensor.IsOnHost() || tensor.sizes().size() != 2) return;
  const int64_t id_size = tensor.type() == kInt32Type ? sizeof(int32_t) : sizeof(int64_t);
  const IdRows as_given{tensor.AddressOfElements(id_size),
                        id_size,
                        tensor.sizes()[0],
                        tensor.sizes()[1],
                        tensor.strides()[0] * id_size,
                        tensor.strides()[1] * id_size};
  if (as_given.address == 0 || !IsReadable(as_given)) return;
  Padding most;
  for (const bool is_sequence_first : {false, true}) {
    const IdRows ids = is_sequence_first ? as_given.Transposed() : as_given;
    for (const Padding padding : {PaddingAtEnd(ids), PaddingAtEnd(ids.Reversed())}) {
      if (padding.share <= most.share) continue;
      most = padding;
      record.is_sequence_first = is_sequence_first;
    }
  }
  if (most.longest_row == 0 && IsFullOfText(as_given)) most.longest_row = as_given.length;
  record.padding_per_mille = static_cast<uint16_t>(1000 * most.share);
  record.longest_row = most.longest_row;
}

}  // namespace stallwatch::shim
