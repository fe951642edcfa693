// Counts the arithmetic of PyTorch's operators from their arguments.
//
// As in `torch.utils.flop_counter`, only products, convolutions and attention count, a multiplication with
// its addition is two operations, and causal attention counts in full. Recurrent layers count here too, and
// the gradient of a grouped convolution's weight takes no more than its forward pass.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "proto/work.pb.h"

namespace stallwatch {

// The work of one call.
struct OperatorWork {
  enum Family { kProduct, kConvolution, kAttention, kRecurrent };

  Family family = kProduct;
  uint32_t type = 0;
  double flops = 0;
  double bytes = 0;  // if each input is read once, and each output written once
  // These are of a product: how many it does at once, and the sizes of each.
  double batch = 1;
  double rows = 0;
  double inner = 0;
  double columns = 0;
  bool is_grouped = false;  // of a convolution
};

// Returns nothing for any other operator, and where the arguments are unknown or sparse.
std::optional<OperatorWork> CountWork(const pb::Work::Call& call);

// Returns whether the call's own time may go into heavy arithmetic that CountWork has not counted.
bool MayHideArithmetic(const pb::Work::Call& call);

// Returns whether the operator is one of PyTorch's own simple kernels, which stand in where a library has
// none.
bool IsFallbackOperator(std::string_view name);

// Returns text such as "float32[256, 512], float32[512, 10]", for the call's first tensors.
std::string DescribeArguments(const pb::Work::Call& call);

}  // namespace stallwatch
