#include "collector/timeline/work_history.h"

#include <algorithm>
#include <cmath>

#include "collector/knowledge/tensor_types.h"

namespace stallwatch {
namespace {

using WorkCall = pb::Work::Call;

// Three profiles show whether batches vary, and let a detector pass over one that a hiccup has spoilt.
constexpr size_t kKeptProfiles = 3;
constexpr size_t kKeptTotals = 64;
constexpr double kChangeOfPace = 0.25;
constexpr double kChangeOfWork = 0.02;

void DropBadNumbers(pb::Work& work) {
  for (int index = 0; index < work.modules_size(); ++index) {
    if (work.modules(index).parent() > static_cast<uint32_t>(index))
      work.mutable_modules(index)->clear_parent();
  }
  const uint32_t modules = work.modules_size();
  for (int index = 0; index < work.calls_size(); ++index) {
    WorkCall& call = *work.mutable_calls(index);
    if (call.parent() > static_cast<uint32_t>(index)) call.clear_parent();
    if (call.module() > modules) call.clear_module();
  }
  for (pb::Work::Batch& batch : *work.mutable_batches()) {
    if (batch.module() > modules) batch.clear_module();
  }
}

std::vector<CallFacts> FindCallFacts(const pb::Work& work) {
  std::vector<CallFacts> facts(work.calls_size());
  std::vector<uint64_t> repeats(facts.size());
  for (int index = work.calls_size() - 1; index >= 0; --index) {
    const WorkCall& call = work.calls(index);
    CallFacts& own = facts[index];
    own.host_ns += call.host_ns();
    own.kernel_ns += call.kernel_ns();
    if (call.parent() == 0) continue;
    CallFacts& outer = facts[call.parent() - 1];
    outer.host_ns += own.host_ns;
    outer.kernel_ns += own.kernel_ns;
    outer.takes_fallback |= own.takes_fallback || IsFallbackOperator(call.name());
    outer.holds_counted |= own.holds_counted || CountWork(call).has_value();
    // Autocast and DTensor call an operator again from within it, with the tensors that are really used.
    if (work.calls(call.parent() - 1).name() == call.name()) repeats[call.parent() - 1] += call.count();
  }
  for (int index = 0; index < work.calls_size(); ++index) {
    const WorkCall& call = work.calls(index);
    CallFacts& own = facts[index];
    if (call.parent() != 0) {
      const CallFacts& outer = facts[call.parent() - 1];
      own.is_within_counted =
          outer.is_within_counted || (outer.work && work.calls(call.parent() - 1).name() != call.name());
    }
    own.counted_calls = SaturatingSub(call.count(), repeats[index]);
    // An operator that has launched nothing has not computed: an exception or a graph's capture has stopped
    // it.
    const bool is_of_gpu =
        work.has_kernel_times() && std::ranges::none_of(call.arguments(), &pb::Argument::on_host);
    if (is_of_gpu && own.kernel_ns == 0) own.counted_calls = 0;
    if (!own.is_within_counted && own.counted_calls > 0) own.work = CountWork(call);
  }
  return facts;
}

// The samples are the first dimension of the first input, unless a layer shows that they are the second.
double SamplesOf(const pb::Work::Batch& batch) {
  const auto input = std::ranges::find_if(
      batch.inputs(), [](const pb::Work::Batch::Input& each) { return each.tensor().sizes_size() > 0; });
  if (input == batch.inputs().end()) return 0;
  const pb::Argument& tensor = input->tensor();
  const pb::Argument& layers = batch.sequence_first_input();
  const bool is_packed = layers.sizes_size() == 1 && SizeOf(tensor, 1) > 0;
  const bool is_sequence_first =
      SizeOf(layers, 0) == SizeOf(tensor, 0) &&
      (is_packed || (layers.sizes_size() == 3 && SizeOf(layers, 1) == SizeOf(tensor, 1)));
  return SizeOf(tensor, is_sequence_first ? 1 : 0) * (1.0 + batch.further_calls());
}

bool Varies(const std::deque<WorkTotals>& totals, double WorkTotals::* figure) {
  if (totals.empty()) return false;
  const auto [least, most] = std::ranges::minmax(totals, {}, figure);
  return most.*figure > (1 + kChangeOfWork) * least.*figure;
}

// The window is brought up to date only at checkups.
const StepAggregate& LatestSteps(const StepHistory& history) {
  if (history.window().steps > 0) return history.window();
  return history.steady().steps > 0 ? history.steady() : history.whole();
}

// A profile that lacks calls, or holds a validation's, serves only until there is a better one.
bool IsFlawed(const WorkProfile& profile) {
  return profile.record.is_partial() || profile.record.holds_other_calls();
}

}  // namespace

double WorkProfile::StepsCovered(const StepAggregate& steps) const {
  if (record.backward_passes() == 0) return 1 / std::max(1.0, steps.PerStep(steps.forward_passes));
  return steps.steps > 0 ? record.backward_passes() / std::max(1.0, steps.PerStep(steps.backward_passes)) : 1;
}

double WorkProfile::WeightOf(const WorkCall& call, const StepAggregate& steps) const {
  if (record.holds_other_calls() && call.scope() == WorkCall::WITHOUT_GRAD && call.module() != 0) return 0;
  // A profile of a part of a step has its one update whole, or not at all.
  return 1 / std::max(StepsCovered(steps), call.scope() == WorkCall::UPDATE ? 1.0 : 0.0);
}

void WorkHistory::Add(const pb::Work& work, const StepHistory& history) {
  WorkProfile profile{work};
  DropBadNumbers(profile.record);
  profile.facts = FindCallFacts(profile.record);
  const bool all_are_flawed = std::ranges::all_of(profiles_, IsFlawed);
  if (starts_ != history.starts() || (all_are_flawed && !IsFlawed(profile))) {
    profiles_.clear();
    totals_.clear();
  } else if (IsFlawed(profile) && !all_are_flawed) {
    return;
  }
  const StepAggregate& steps = LatestSteps(history);
  starts_ = history.starts();
  step_s_ = steps.StepSeconds();

  WorkTotals& totals = totals_.emplace_back();
  totals.seconds = Seconds(work.duration_ns()) / profile.StepsCovered(steps);
  for (int index = 0; index < work.calls_size(); ++index) {
    const WorkCall& call = work.calls(index);
    if (profile.facts[index].work)
      totals.flops += profile.facts[index].work->flops * profile.facts[index].counted_calls *
                      profile.WeightOf(call, steps);
  }
  // One division of the whole sum keeps the mean of equal batches a whole number.
  double samples = 0;
  for (const pb::Work::Batch& batch : work.batches()) samples += SamplesOf(batch);
  totals.samples = Share(samples, work.batches_size());
  if (totals_.size() > kKeptTotals) totals_.pop_front();

  profiles_.push_back(std::move(profile));
  if (profiles_.size() <= kKeptProfiles) return;
  // Kernel times are rare, so the last profile that has them is kept.
  const auto is_timed = [](const WorkProfile& each) { return each.record.has_kernel_times(); };
  const bool keeps_first = is_timed(profiles_.front()) && std::ranges::count_if(profiles_, is_timed) == 1;
  profiles_.erase(profiles_.begin() + (keeps_first ? 1 : 0));
}

bool WorkHistory::HasPaceChanged(const StepHistory& history) const {
  return std::abs(Share(LatestSteps(history).StepSeconds(), step_s_) - 1) > kChangeOfPace;
}

// The next fold or round mostly trains the same model again, and then keeps its pace.
bool WorkHistory::IsCurrent(const StepHistory& history) const {
  return !profiles_.empty() && (starts_ == history.starts() || !HasPaceChanged(history));
}

bool WorkHistory::WantsMore(const StepHistory& history) const {
  return profiles_.size() < kKeptProfiles || FlopsVary() || SamplesVary() || starts_ != history.starts() ||
         HasPaceChanged(history);
}

bool WorkHistory::FlopsVary() const { return Varies(totals_, &WorkTotals::flops); }

bool WorkHistory::SamplesVary() const { return Varies(totals_, &WorkTotals::samples); }

}  // namespace stallwatch
