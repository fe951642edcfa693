#include "collector/import/imported_work.h"

#include "collector/base/numbers.h"
#include "collector/base/text.h"
#include "collector/import/call_arguments.h"
#include "collector/knowledge/kernel_name.h"
#include "proto/wire.h"

namespace stallwatch {
namespace {

using ImportedCall = pb::Work::Call;

constexpr std::string_view kEnginePrefix = "autograd::engine::evaluate_function: ";

// The profiler does not record the setting, but the names of cuBLAS's kernels show it.
bool IsTf32Product(std::string_view kernel) {
  return ContainsAny(kernel, {"gemm"}) && ContainsAny(kernel, {"tf32", "tensorop_s1688gemm"}) &&
         !ContainsAny(kernel, {"fprop", "dgrad", "wgrad"});
}

bool IsRecurrentLayer(const ImportedCall& call) {
  return call.name() == "aten::lstm" || call.name() == "aten::gru" || call.name().starts_with("aten::rnn_");
}

// Returns the call's input as a layer with `batch_first=False` takes it, if the call tells a sequence's
// length from its batch. Attention has the batch first, then the heads, and then the length.
std::optional<pb::Argument> SequenceFirstInputOf(const ImportedCall& call) {
  constexpr int kBatchFirstArgument = 8;
  if (call.arguments().empty()) return std::nullopt;
  const pb::Argument& input = call.arguments(0);
  if (IsRecurrentLayer(call) && call.arguments_size() > kBatchFirstArgument) {
    const auto& batch_first = call.arguments(kBatchFirstArgument).sizes();
    if (input.sizes_size() == 3 && batch_first.size() == 1 && batch_first[0] == 0) return input;
  }
  if (call.name() != "aten::scaled_dot_product_attention" || input.sizes_size() != 4) return std::nullopt;
  pb::Argument sequences;
  for (const int index : {2, 0, 3}) sequences.add_sizes(input.sizes(index));
  return sequences;
}

}  // namespace

ImportedWork::ImportedWork(const ProfilerEvents& events, const HostMarks& marks,
                           const Track<uint32_t>& stacks)
    : events_(events),
      marks_(marks),
      stacks_(stacks),
      has_shapes_(
          std::ranges::any_of(events.operators, [](const HostEvent& each) { return each.arguments != 0; })) {
  if (!has_shapes_) return;
  modules_ = ModuleTrack(events, stacks);
  loading_ = TrackOfUnion(marks.batches);
  updating_ = TrackOfUnion(marks.updates);
  zeroing_ = TrackOfUnion(marks.zero_grads);
  has_tf32_products_ = std::ranges::any_of(events.texts, IsTf32Product);
  for (const HostEvent& event : marks.outermost) {
    if (!event.is_node && event.HasSequence() && event.thread == marks.stepping_thread)
      origins_[event.sequence] = {stacks.At(event.start_ns), modules_.At(event.thread, event.start_ns)};
  }
  for (const DeviceEvent& event : events.device_events) {
    const std::string& name = events.texts[event.name];
    if (!ContainsAny(name, {"HtoD", "DtoH"}) && !IsCommunicationKernel(name))
      kernel_ns_by_correlation_[event.correlation] += event.duration_ns();
  }
}

uint32_t ImportedWork::CallAt(TextId thread, uint64_t time_ns) {
  std::vector<OpenCall>& open = open_[thread];
  while (!open.empty() && open.back().end_ns <= time_ns) open.pop_back();
  return open.empty() ? 0 : open.back().number;
}

// Returns nothing for an event that is no call of its own.
std::optional<ImportedCall::Kind> ImportedWork::KindOf(const HostEvent& event, uint32_t parent) {
  const std::string& name = events_.texts[event.name];
  const bool is_operator = !event.is_node && name.find("::") != std::string::npos;
  if (event.is_annotation || !marks_.working_threads.contains(event.thread) || loading_.At(event.start_ns))
    return std::nullopt;
  if (parent != 0 && CallOf(parent).kind() == ImportedCall::OPERATOR)
    return is_operator && wire::IsKeptInnerOperator(name) ? std::optional(ImportedCall::OPERATOR)
                                                          : std::nullopt;
  // The engine's event for a node holds the node's own.
  if (event.is_node)
    return parent != 0 && CallOf(parent).name() == name ? std::nullopt : std::optional(ImportedCall::NODE);
  if (is_operator) return ImportedCall::OPERATOR;
  // Older traces list the user's ranges as operators too, but give them no sequence number.
  const bool is_region = event.HasSequence() || name.starts_with("Compiled") || name.starts_with("triton_");
  return is_region && !ContainsAny(name, {"#"}) ? std::optional(ImportedCall::REGION) : std::nullopt;
}

ImportedCall::Scope ImportedWork::ScopeOf(const HostEvent& event, uint32_t parent) {
  if (event.is_node) return ImportedCall::BACKWARD;
  if (parent != 0) return CallOf(parent).scope();
  if (updating_.At(event.start_ns) || zeroing_.At(event.start_ns)) return ImportedCall::UPDATE;
  return event.HasSequence() ? ImportedCall::WITH_GRAD : ImportedCall::WITHOUT_GRAD;
}

ImportedWork::Place ImportedWork::PlaceOf(const HostEvent& event, uint32_t parent) {
  const uint32_t running = modules_.At(event.thread, event.start_ns);
  if (parent != 0)
    return {static_cast<uint32_t>(CallOf(parent).stack()), running != 0 ? running : CallOf(parent).module()};
  if (!event.is_node) return {stacks_.At(event.start_ns), running};
  const auto later = origins_.upper_bound(event.sequence);
  return event.HasSequence() && later != origins_.begin() ? std::prev(later)->second : Place();
}

// Returns the call's number, or 0 if there is no room for it.
uint32_t ImportedWork::CountCall(const HostEvent& event, ImportedCall::Kind kind, uint32_t parent) {
  const Place place = PlaceOf(event, parent);
  const ImportedCall::Scope scope = ScopeOf(event, parent);
  const std::tuple key(event.name, event.arguments, parent, place.stack, place.module,
                       static_cast<int>(scope));
  if (!numbers_.contains(key)) {
    // The profiler tells more calls apart than the shim does, so it gets more room.
    if (numbers_.size() == 4 * size_t{wire::kMaxWorkCalls}) {
      work_.set_is_partial(true);
      return 0;
    }
    const std::string& name = events_.texts[event.name];
    ImportedCall& call = *work_.add_calls();
    call.set_name(name.substr(name.starts_with(kEnginePrefix) ? kEnginePrefix.size() : 0));
    call.set_kind(kind);
    call.set_scope(scope);
    call.set_parent(parent);
    call.set_stack(place.stack);
    call.set_module(place.module);
    if (kind != ImportedCall::NODE) AddProfiledArguments(events_.texts[event.arguments], call);
    numbers_[key] = work_.calls_size();
  }
  ImportedCall& call = CallOf(numbers_[key]);
  call.set_count(call.count() + 1);
  return numbers_[key];
}

// The profiler does not record a model's inputs, so that of the first layer stands for them.
void ImportedWork::AddBatch(const ImportedCall& call) {
  const bool is_lookup = call.name() == "aten::embedding";
  const bool is_layer = is_lookup || call.name() == "aten::linear" || call.name().starts_with("aten::conv") ||
                        IsRecurrentLayer(call) || call.kind() == ImportedCall::REGION;
  const bool counts = call.scope() == ImportedCall::WITH_GRAD || marks_.backward_passes.empty();
  const int index = is_lookup ? 1 : 0;
  if (!is_layer || !counts || call.arguments_size() <= index || call.arguments(index).sizes_size() < 2)
    return;
  *work_.add_batches()->add_inputs()->mutable_tensor() = call.arguments(index);
  awaits_batch_ = false;
}

void ImportedWork::AddEvent(const HostEvent& event) {
  const uint32_t parent = CallAt(event.thread, event.start_ns);
  const std::optional<ImportedCall::Kind> kind = KindOf(event, parent);
  const uint32_t number = kind ? CountCall(event, *kind, parent) : 0;
  if (number == 0) return;
  open_[event.thread].push_back({event.end_ns, number});
  CallOf(number).set_host_ns(CallOf(number).host_ns() + event.duration_ns());
  if (parent != 0) CallOf(parent).set_host_ns(SaturatingSub(CallOf(parent).host_ns(), event.duration_ns()));
  awaits_batch_ |= event.is_node;
  if (awaits_batch_) AddBatch(CallOf(number));
  if (awaits_batch_ || work_.batches().rbegin()->has_sequence_first_input()) return;
  if (const std::optional<pb::Argument> input = SequenceFirstInputOf(CallOf(number)))
    *work_.mutable_batches()->rbegin()->mutable_sequence_first_input() = *input;
}

void ImportedWork::AddLaunch(const ApiCall& launch) {
  const auto kernels = kernel_ns_by_correlation_.find(launch.correlation);
  if (kernels == kernel_ns_by_correlation_.end()) return;
  uint32_t number = CallAt(launch.thread, launch.start_ns);
  if (number == 0) number = CountCall({launch}, ImportedCall::REGION, /*parent=*/0);
  if (number == 0) return;
  CallOf(number).set_kernel_ns(CallOf(number).kernel_ns() + kernels->second);
  work_.set_has_kernel_times(true);
}

pb::Work ImportedWork::Of(const Interval& step) {
  work_.Clear();
  open_.clear();
  numbers_.clear();
  awaits_batch_ = true;
  std::span<const HostEvent> operators = StartingIn(events_.operators, step);
  for (const ApiCall& launch : StartingIn(events_.api_calls, step)) {
    for (; !operators.empty() && operators.front().start_ns <= launch.start_ns;
         operators = operators.subspan(1))
      AddEvent(operators.front());
    AddLaunch(launch);
  }
  for (const HostEvent& event : operators) AddEvent(event);
  *work_.mutable_modules() = modules_.modules();
  work_.set_duration_ns(step.duration_ns());
  work_.set_backward_passes(StartingIn(marks_.backward_passes, step).size());
  work_.set_updates(std::min<size_t>(StartingIn(marks_.updates, step).size(), work_.backward_passes()));
  work_.set_allows_tf32(has_tf32_products_);
  return work_;
}

}  // namespace stallwatch
