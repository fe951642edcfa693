#include "collector/knowledge/operator_work.h"

#include <absl/strings/str_join.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include "collector/base/numbers.h"
#include "collector/base/text.h"
#include "collector/knowledge/tensor_types.h"

namespace stallwatch {
namespace {

constexpr double kMaxWorkOfCall = 1e24;

// Gives a call's arguments from some position on. Those that it lacks are empty.
struct Arguments {
  const pb::Argument& operator[](int index) const {
    return first + index < call.arguments_size() ? call.arguments(first + index)
                                                 : pb::Argument::default_instance();
  }

  const pb::Work::Call& call;
  int first;
};

OperatorWork MakeWork(OperatorWork::Family family, const pb::Argument& input, double flops, double elements) {
  return {family, input.type(), flops, elements * TypeBytes(input.type())};
}

// The two factors come first. A vector as the second counts as one column.
OperatorWork CountProduct(const Arguments& arguments) {
  const pb::Argument& left = arguments[0];
  const pb::Argument& right = arguments[1];
  const double inner = SizeOf(left, -1);
  const double columns = right.sizes_size() > 1 ? SizeOf(right, -1) : 1;
  const double outputs = Share(ElementsOf(left), inner) * columns;
  OperatorWork work = MakeWork(OperatorWork::kProduct, left, right.has_type() ? 2 * outputs * inner : 0,
                               ElementsOf(left) + ElementsOf(right) + outputs);
  work.rows = SizeOf(left, -2);
  work.inner = inner;
  work.columns = columns;
  work.batch = Share(ElementsOf(left), work.rows * inner);
  return work;
}

// A list of one number stands for that number in every dimension.
double SettingFor(const pb::Argument& list, int dimension) {
  return SizeOf(list, std::min(dimension, list.sizes_size() - 1));
}

// The arguments are the input, the weight, the bias, the stride, the padding, the dilation, `transposed`, the
// output's padding and the groups. Each place of the smaller image meets the whole weight once.
OperatorWork CountConvolution(const Arguments& arguments) {
  const pb::Argument& input = arguments[0];
  const pb::Argument& weight = arguments[1];
  const bool is_transposed = SizeOf(arguments[6], 0) > 0;
  const double groups = SizeOf(arguments[8], 0);
  double output_places = SizeOf(input, 0);
  for (int dimension = 0; dimension + 2 < input.sizes_size(); ++dimension) {
    const double size = SizeOf(input, dimension + 2);
    const double stride = SettingFor(arguments[3], dimension);
    const double padding = 2 * SettingFor(arguments[4], dimension);
    const double reach = SettingFor(arguments[5], dimension) * (SizeOf(weight, dimension + 2) - 1) + 1;
    const double places = is_transposed ? (size - 1) * stride + reach - padding
                                        : std::floor(Share(size + padding - reach, stride)) + 1;
    output_places = std::min(output_places * (stride > 0 ? std::max(places, 0.0) : 0), kMaxWorkOfCall);
  }
  const double places = is_transposed ? Share(ElementsOf(input), SizeOf(input, 1)) : output_places;
  const double outputs = output_places * (is_transposed ? SizeOf(weight, 1) * groups : SizeOf(weight, 0));
  OperatorWork work = MakeWork(OperatorWork::kConvolution, input, 2 * places * ElementsOf(weight),
                               ElementsOf(input) + ElementsOf(weight) + outputs);
  work.is_grouped = groups > 1;
  return work;
}

// The output's gradient comes before the input and the weight, and a mask says which gradients are wanted.
OperatorWork CountConvolutionBackward(const Arguments& arguments) {
  const pb::Argument& smaller = SizeOf(arguments[7], 0) > 0 ? arguments[1] : arguments[0];
  const double gradients = std::min(1.0, SizeOf(arguments[10], 0)) + std::min(1.0, SizeOf(arguments[10], 1));
  const double flops = 2 * Share(ElementsOf(smaller), SizeOf(smaller, 1)) * ElementsOf(arguments[2]);
  const double elements = ElementsOf(arguments[0]) + ElementsOf(arguments[1]) + ElementsOf(arguments[2]);
  OperatorWork work =
      MakeWork(OperatorWork::kConvolution, arguments[1], gradients * flops, gradients * elements);
  work.is_grouped = SizeOf(arguments[9], 0) > 1;
  return work;
}

// The query, the key and the value come first. Backward forms the scores again, and then takes four products.
template <int length_index, bool is_backward>
OperatorWork CountAttention(const Arguments& arguments) {
  const pb::Argument& query = arguments[0];
  // Sequences of different lengths that are packed together have no batch dimension, and no known lengths.
  if (query.sizes_size() < 4) return {};
  const double scores = Share(ElementsOf(query), SizeOf(query, -1)) * SizeOf(arguments[1], length_index);
  const double widths = is_backward ? 3 * SizeOf(query, -1) + 2 * SizeOf(arguments[2], -1)
                                    : SizeOf(query, -1) + SizeOf(arguments[2], -1);
  const double elements = 2 * ElementsOf(query) + ElementsOf(arguments[1]) + ElementsOf(arguments[2]);
  return MakeWork(OperatorWork::kAttention, query, 2 * scores * widths, (is_backward ? 2 : 1) * elements);
}

// Each item of the input meets each weight once. oneDNN takes a layer's two matrices, and cuDNN a list of
// all.
template <int passes>
OperatorWork CountRecurrent(const Arguments& arguments) {
  const pb::Argument& input = arguments[0];
  const double weights =
      ElementsOf(arguments[1]) + (arguments[1].tensors() == 0 ? ElementsOf(arguments[2]) : 0);
  return MakeWork(OperatorWork::kRecurrent, input,
                  passes * 2 * Share(ElementsOf(input), SizeOf(input, -1)) * weights,
                  passes * (ElementsOf(input) + weights));
}

struct CountedOperator {
  std::string_view name;
  OperatorWork (*count)(const Arguments&);
  int first_argument = 0;
};

constexpr CountedOperator kCountedOperators[] = {
    {"aten::mm", CountProduct},
    {"aten::bmm", CountProduct},
    {"aten::mv", CountProduct},
    {"aten::_scaled_mm", CountProduct},
    {"aten::_int_mm", CountProduct},
    {"aten::addmm", CountProduct, 1},
    {"aten::addmm_", CountProduct, 1},
    {"aten::_addmm_activation", CountProduct, 1},
    {"aten::baddbmm", CountProduct, 1},
    {"aten::baddbmm_", CountProduct, 1},
    {"aten::addbmm", CountProduct, 1},
    {"aten::convolution", CountConvolution},
    {"aten::_convolution", CountConvolution},
    {"aten::convolution_backward", CountConvolutionBackward},
    {"aten::_scaled_dot_product_flash_attention", CountAttention<-2, false>},
    {"aten::_scaled_dot_product_flash_attention_for_cpu", CountAttention<-2, false>},
    {"aten::_scaled_dot_product_efficient_attention", CountAttention<-2, false>},
    {"aten::_scaled_dot_product_cudnn_attention", CountAttention<-2, false>},
    {"aten::_scaled_dot_product_flash_attention_backward", CountAttention<-2, true>, 1},
    {"aten::_scaled_dot_product_flash_attention_for_cpu_backward", CountAttention<-2, true>, 1},
    {"aten::_scaled_dot_product_efficient_attention_backward", CountAttention<-2, true>, 1},
    {"aten::_scaled_dot_product_cudnn_attention_backward", CountAttention<-2, true>, 1},
    // These have the length before the heads.
    {"aten::_flash_attention_forward", CountAttention<-3, false>},
    {"aten::_flash_attention_backward", CountAttention<-3, true>, 1},
    {"flash_attn::_flash_attn_forward", CountAttention<-3, false>},
    {"flash_attn::_flash_attn_backward", CountAttention<-3, true>, 1},
    {"aten::mkldnn_rnn_layer", CountRecurrent<1>},
    {"aten::mkldnn_rnn_layer_backward", CountRecurrent<2>},
    {"aten::_cudnn_rnn", CountRecurrent<1>},
    {"aten::_cudnn_rnn_backward", CountRecurrent<2>},
};

const CountedOperator* FindCountedOperator(std::string_view name) {
  const auto* const found = std::ranges::find(kCountedOperators, name, &CountedOperator::name);
  return found != std::end(kCountedOperators) ? found : nullptr;
}

}  // namespace

std::optional<OperatorWork> CountWork(const pb::Work::Call& call) {
  const CountedOperator* const counted = FindCountedOperator(call.name());
  if (counted == nullptr || std::ranges::any_of(call.arguments(), &pb::Argument::is_sparse))
    return std::nullopt;
  const OperatorWork work = counted->count({call, counted->first_argument});
  return work.flops > 0 && work.flops + work.bytes < kMaxWorkOfCall ? std::optional(work) : std::nullopt;
}

bool MayHideArithmetic(const pb::Work::Call& call) {
  const std::string& name = call.name();
  // These functions of FSDP, DDP, DTensor, checkpoints and hooks compute nothing themselves.
  if (ContainsAny(name, {"RegisterPostBackwardFunction", "_DDPSink", "Redistribute", "_ToTorchTensor",
                         "_FromTorchTensor", "CheckpointFunction", "BackwardHookFunction"}))
    return false;
  // PyTorch's own nodes only call operators, and their names end in a number or have a namespace.
  if (call.kind() == pb::Work::Call::NODE) return name.ends_with("Backward");
  if (call.kind() == pb::Work::Call::REGION) return name != "record_param_comms";
  if (!name.starts_with("aten::")) return !ContainsAny(name, {"profiler::", "c10d", "prim::", "fsdp::"});
  if (ContainsAny(name, {"linalg_vector_norm", "_attention_math", "::conv1d", "::conv2d", "::conv3d",
                         "::conv_transpose"}))
    return false;
  return FindCountedOperator(name) != nullptr ||
         ContainsAny(name, {"fft", "linalg_", "cdist", "_mm", "_rnn", "trilinear", "ctc_loss", "_attention_",
                            "cholesky", "conv", "_native_multi_head", "_transformer_encoder"});
}

bool IsFallbackOperator(std::string_view name) {
  return ContainsAny(name, {"slow_conv", "thnn_conv", "conv_depthwise3d"});
}

std::string DescribeArguments(const pb::Work::Call& call) {
  constexpr size_t kMaxTensors = 3;
  std::vector<std::string> tensors;
  for (const pb::Argument& argument : call.arguments()) {
    if (argument.has_type() && argument.sizes_size() > 0 && tensors.size() < kMaxTensors)
      tensors.push_back(DescribeTensor(argument));
  }
  return absl::StrJoin(tensors, ", ");
}

}  // namespace stallwatch
