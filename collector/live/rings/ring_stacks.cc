#include "collector/live/rings/ring_stacks.h"

#include "proto/record_properties.h"
#include "proto/ring.h"

namespace stallwatch {
namespace {

// Some records name a stack long after it was defined, so stacks that have lost their slot are kept until
// there are this many.
constexpr size_t kMaxReplacedStacks = 8192;

}  // namespace

void RingStacks::Define(const pb::Stack& stack, uint32_t ring) {
  if (ids_.size() >= slots_.size() + of_holders_.size() + kMaxReplacedStacks) ForgetReplaced();
  const StackTable::Entry entry = table_.Intern(stack, pid_);
  ids_[stack.id()] = entry.id;
  if (!entry.is_whole) shortened_ = stack;
  // The shim gives an exception's traceback an even id and no slot. The hashes of all other stacks are odd.
  if (stack.id() % 2 != 0) slots_[{ring, Ring::PlaceOfStack(stack.id())}] = stack.id();
}

void RingStacks::ForgetReplaced() {
  absl::flat_hash_set<uint64_t> in_use = of_holders_;
  for (const auto& [slot, hash] : slots_) in_use.insert(hash);
  absl::erase_if(ids_, [&](const auto& entry) { return !in_use.contains(entry.first); });
}

void RingStacks::Resolve(pb::Record& record) {
  const bool needs_its_line = record.has_exception() || record.has_cuda_error() ||
                              (record.has_loss() && record.loss().kind() != pb::Loss::FINITE);
  const auto trace_id = [&](uint64_t hash) -> uint64_t {
    if (needs_its_line && shortened_ && shortened_->id() == hash)
      ids_[hash] = table_.Intern(*shortened_, pid_, StackTable::Need::kWhole).id;
    if (record.has_memory() && of_holders_.size() < kMaxReplacedStacks) of_holders_.insert(hash);
    const auto known = ids_.find(hash);
    return known != ids_.end() ? known->second : 0;
  };
  ChangeIds(record, {.stack = trace_id});
}

}  // namespace stallwatch
