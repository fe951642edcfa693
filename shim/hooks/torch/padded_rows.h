// Measures how much of a batch of token ids is padding, while the batch is in the host's memory.
//
// Padding is a run of one value at the end of each row, or at its start. Masks, token types and labels have
// such runs too, so the rest of the rows must vary as text does, and the value must be a possible id.
#pragma once

#include "shim/hooks/torch/tensor_view.h"

namespace stallwatch::shim {

// Sets the record's fields for padding, if the tensor is such a batch.
void MeasurePadding(const TensorView& tensor, ArgumentRecord& record);

}  // namespace stallwatch::shim
