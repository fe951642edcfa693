#include "collector/ledger/sample_accounts.h"

#include <absl/strings/match.h>

#include <algorithm>

#include "collector/timeline/gpu_time.h"

namespace stallwatch {
namespace {

// Parsing an operator's arguments, dispatching it, making its node and freeing its result take at most this
// long.
constexpr double kMaxDispatchNs = 20 * kMicrosecond;
// A line's operators may usually take this many times as long as in the step that was profiled.
constexpr double kMaxFactorOfProfiledTime = 2;

// Filling new layers with random numbers runs kernels, but is no work of the model's.
bool InitialisesWeights(const Stacks& stacks, uint64_t stack) {
  return std::ranges::any_of(stacks.FrameIndexes(stack), [&](uint32_t index) {
    const std::string_view function = stacks.FrameAt(index).function();
    return stacks.OwnerAt(index) != Owner::kUser &&
           (function.ends_with("reset_parameters") || function == "_init_weights");
  });
}

}  // namespace

SampleAccounts::SampleAccounts(const RankView& view, const StepAggregate& aggregate)
    : view_(view),
      passes_(std::max(aggregate.steps, aggregate.forward_passes)),
      blocked_share_in_validation_(BlockedShareOfLaunches(aggregate, pb::PHASE_EVAL)),
      lines_(view) {
  for (const auto& [key, weight] : aggregate.samples) {
    if (key.source != SampleKey::kSample || !key.Computes()) continue;
    const OperatorLine* const line = lines_.Find(key.stack);
    if (line == nullptr) continue;
    LineSamples& sum = samples_[line];
    (key.in_operator == pb::OPERATOR_OUTSIDE ? sum.outside_ns : sum.inside_ns) += weight.ns;
    sum.runs_only_in_steps &= key.phase != pb::PHASE_EVAL && key.phase != pb::PHASE_ROLLOUT;
  }
}

bool SampleAccounts::IsInEngine(const SampleKey& key) const {
  const Stacks& stacks = view_.stacks();
  const std::span<const uint32_t> frames = stacks.FrameIndexes(key.stack);
  if (key.phase != pb::PHASE_BACKWARD || frames.empty()) return false;
  return (stacks.ActivitiesAt(frames.front()) & kDifferentiating) != 0 ||
         stacks.FrameAt(frames.front()).function() == "_engine_run_backward";
}

bool SampleAccounts::ChargeNodes(uint64_t ns, std::vector<LedgerEntry>& entries) const {
  if (!view_.rank.node_profile) return false;
  std::vector<LedgerEntry> nodes;
  for (const pb::NodeProfile::Group& group : view_.rank.node_profile->groups()) {
    nodes.push_back({IsTinyOperator(view_, group) ? Account::kOverhead : Account::kMath, pb::PHASE_BACKWARD,
                     static_cast<uint32_t>(group.stack()), group.duration_ns()});
  }
  if (nodes.empty()) return false;
  Ledger divided;
  divided.Spread(ns, nodes, {Account::kUnknown, pb::PHASE_BACKWARD});
  entries.insert(entries.end(), divided.entries.begin(), divided.entries.end());
  return true;
}

// PyTorch's own code dispatches, with the help of the standard library, unless it saves, logs or is being
// imported.
bool SampleAccounts::IsDispatching(uint64_t stack) const {
  const Stacks& stacks = view_.stacks();
  bool in_torch = false;
  for (const uint32_t index : stacks.FrameIndexes(stack)) {
    if (stacks.OwnerAt(index) <= Owner::kLibrary) break;
    const std::string& file = stacks.FrameAt(index).file();
    if (IsImportSystem(file) || file.ends_with("/serialization.py") ||
        absl::StrContains(file, "/tensorboard/"))
      return false;
    in_torch |= stacks.OwnerAt(index) == Owner::kTorch;
  }
  return in_torch && (stacks.Activities(stack) & kSaving) == 0;
}

// Returns the share of what samples took for a line's kernels that was `torch.tensor` reading a list.
double SampleAccounts::ListReadingShare(const OperatorLine& line) const {
  const auto sampled = samples_.find(&line);
  if (!line.builds_tensor || sampled == samples_.end()) return 0;
  const uint64_t math_ns = line.ns - line.tiny_ns;
  if (math_ns > 0 && (!sampled->second.runs_only_in_steps || passes_ == 0)) return 0;
  return 1 - std::min(1.0, Share(kMaxFactorOfProfiledTime * math_ns * passes_, sampled->second.inside_ns));
}

// Returns the share of a line's time outside kernels that its operators can account for. Their time in
// kernels says how many of them there were.
double SampleAccounts::DispatchShare(const OperatorLine& line) const {
  const auto sampled = samples_.find(&line);
  if (sampled == samples_.end()) return 0;
  const double operators =
      Share((1 - ListReadingShare(line)) * sampled->second.inside_ns, Share(line.ns, line.count));
  return std::min(1.0, Share(operators * kMaxDispatchNs, sampled->second.outside_ns));
}

void SampleAccounts::Charge(const SampleKey& key, uint64_t ns, std::vector<LedgerEntry>& entries) const {
  const auto all = [&](Account account) {
    entries.push_back({account, KnownPhase(key.phase), key.stack, ns});
  };
  const auto divide = [&](double overhead_share, Account rest) {
    const uint64_t overhead_ns = std::min(ns, ClampToU64(overhead_share * ns));
    entries.push_back({Account::kOverhead, KnownPhase(key.phase), key.stack, overhead_ns});
    entries.push_back({rest, KnownPhase(key.phase), key.stack, ns - overhead_ns});
  };
  if (key.state == pb::THREAD_IN_DISK_WAIT) return all(Account::kIo);
  if (key.state == pb::THREAD_STOPPED) return all(Account::kUnknown);
  if (key.wait == pb::WAIT_LAUNCH && key.phase == pb::PHASE_EVAL)
    return divide(1 - blocked_share_in_validation_, Account::kMath);
  if (key.wait == pb::WAIT_LAUNCH) return all(Account::kOverhead);

  const Stacks& stacks = view_.stacks();
  if (InitialisesWeights(stacks, key.stack)) return all(Account::kPython);
  const std::span<const uint32_t> frames = stacks.FrameIndexes(key.stack);
  const OperatorLine* const line = lines_.Find(key.stack);
  const bool is_known = key.in_operator == pb::OPERATOR_INSIDE || key.in_operator == pb::OPERATOR_OUTSIDE;
  const bool in_kernel = key.in_operator == pb::OPERATOR_INSIDE ||
                         (!frames.empty() && IsGeneratedFile(stacks.FrameAt(frames.front()).file())) ||
                         (line != nullptr && (!is_known || 2 * line->extension_ns > line->ns)) ||
                         (!is_known && IsDispatching(key.stack));
  if (in_kernel && line != nullptr) {
    const uint64_t reading_ns = std::min(ns, ClampToU64(ListReadingShare(*line) * ns));
    if (reading_ns > 0) entries.push_back({Account::kPython, KnownPhase(key.phase), key.stack, reading_ns});
    ns -= reading_ns;
  }
  if (in_kernel) return divide(line != nullptr ? Share(line->tiny_ns, line->ns) : 0, Account::kMath);
  // The interpreter has no frame while it shuts down.
  if (frames.empty()) return all(is_known ? Account::kPython : Account::kUnknown);
  if (IsDispatching(key.stack)) return all(Account::kOverhead);
  if (!is_known && !HasWholeProfile(view_.rank, KnownPhase(key.phase))) return all(Account::kUnknown);
  // No wrapper sees a mutex, or a library's own system calls.
  if (key.state == pb::THREAD_SLEEPING) return all(Account::kLock);
  divide(line != nullptr ? DispatchShare(*line) : 0, Account::kPython);
}

}  // namespace stallwatch
