#include "collector/live/rings/ring_stacks.h"

#include <absl/container/flat_hash_set.h>

#include "proto/record_properties.h"
#include "proto/ring.h"

namespace stallwatch {
namespace {

// Some records name a stack long after it was defined, so those that have lost their place are kept for a
// while.
constexpr size_t kMaxReplacedStacks = 8192;

}  // namespace

void RingStacks::Define(const pb::Stack& stack, uint32_t ring) {
  if (ids_.size() >= places_.size() + kMaxReplacedStacks) ForgetReplaced();
  const StackTable::Entry entry = table_.Intern(stack, pid_);
  ids_[stack.id()] = entry.id;
  if (!entry.is_whole) shortened_ = stack;
  // A traceback has an even id, and takes no place.
  if (stack.id() % 2 != 0) places_[{ring, Ring::PlaceOfStack(stack.id())}] = stack.id();
}

void RingStacks::ForgetReplaced() {
  absl::flat_hash_set<uint64_t> in_place;
  for (const auto& [place, hash] : places_) in_place.insert(hash);
  absl::erase_if(ids_, [&](const auto& entry) { return !in_place.contains(entry.first); });
}

void RingStacks::Resolve(pb::Record& record) {
  const bool needs_its_line = record.has_exception() || record.has_cuda_error() ||
                              (record.has_loss() && record.loss().kind() != pb::Loss::FINITE);
  const auto trace_id = [&](uint64_t hash) -> uint64_t {
    if (needs_its_line && shortened_ && shortened_->id() == hash)
      ids_[hash] = table_.Intern(*shortened_, pid_, StackTable::Need::kWhole).id;
    const auto known = ids_.find(hash);
    return known != ids_.end() ? known->second : 0;
  };
  ChangeIds(record, {.stack = trace_id});
}

}  // namespace stallwatch
