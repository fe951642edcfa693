// Reads the arguments of an operator from its RecordFunction, in a start callback that has asked for them.
#pragma once

#include <span>

#include "shim/events/work_records.h"
#include "shim/hooks/torch/api.h"

namespace stallwatch::shim {

// `convolution_backward` has the most arguments that matter.
inline constexpr size_t kMaxArguments = 11;

// Returns false if this PyTorch's arguments cannot be read.
bool LoadArgumentApi();
// Returns whether any have been read. Their place is found only once operators run.
bool HasFoundArguments();

// Fills `room`, and returns the part of it up to the last argument of which anything is known. Numbers are
// left out unless `with_numbers` is set, since an index in a loop would make each call unlike the others.
std::span<ArgumentRecord> DescribeArguments(const RecordFunction& function, bool with_numbers,
                                            std::span<ArgumentRecord, kMaxArguments> room);

// Adds the padding of any batch of token ids to what DescribeArguments has returned.
void MeasurePaddingOfArguments(const RecordFunction& function, std::span<ArgumentRecord> arguments);

}  // namespace stallwatch::shim
