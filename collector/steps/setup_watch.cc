#include "collector/steps/setup_watch.h"

#include <algorithm>

namespace stallwatch {
namespace {

constexpr size_t kMaxOptimizers = 64;
constexpr size_t kMaxWaits = 256;

}  // namespace

void SetupWatch::AddOptimizer(uint64_t optimizer, uint64_t stack) {
  pb::Construction& added = optimizers_.emplace_front();
  added.set_optimizer(optimizer);
  added.set_stack(stack);
  if (optimizers_.size() > kMaxOptimizers) optimizers_.pop_back();
}

void SetupWatch::AddConstruction(const pb::Construction& construction) {
  latest_stack_ = construction.stack();
  has_updated_since_construction_ = false;
  resumed_waits_.clear();
  if (construction.optimizer() != 0) AddOptimizer(construction.optimizer(), construction.stack());
}

void SetupWatch::AddWait(uint64_t stack) {
  if (waits_.size() < kMaxWaits) waits_.insert(stack);
}

void SetupWatch::NoteUpdate(uint64_t setup_stack) {
  setup_stack_ = setup_stack;
  if (has_updated_since_construction_ && resumed_waits_.size() < kMaxWaits) resumed_waits_.merge(waits_);
  waits_.clear();
  has_updated_since_construction_ = true;
}

void SetupWatch::AddBoundary(const pb::Boundary& boundary) {
  if (boundary.event() == pb::Boundary::OPTIMIZER_END) {
    has_used_optimizer_ = true;
    const auto made = std::ranges::find(optimizers_, boundary.optimizer(), &pb::Construction::optimizer);
    if (made != optimizers_.end()) return NoteUpdate(made->stack());
    AddOptimizer(boundary.optimizer(), latest_stack_);
    NoteUpdate(latest_stack_);
  } else if (boundary.event() == pb::Boundary::BACKWARD_END && !has_used_optimizer_) {
    NoteUpdate(latest_stack_);
  }
}

}  // namespace stallwatch
