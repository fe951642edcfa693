#include "collector/ingest/setup_watch.h"

#include <algorithm>

namespace stallwatch {
namespace {

constexpr size_t kMostOptimizers = 64;

}  // namespace

void SetupWatch::AddConstruction(const pb::Construction& construction) {
  if (construction.optimizer() == 0) {
    latest_stack_ = construction.stack();
    has_used_optimizer_ = false;
    return;
  }
  optimizers_.push_front(construction);
  if (optimizers_.size() > kMostOptimizers) optimizers_.pop_back();
  // A compiled or captured optimizer shows no update of its own.
  if (!has_used_optimizer_) latest_stack_ = construction.stack();
}

void SetupWatch::AddBoundary(const pb::Boundary& boundary) {
  if (boundary.event() == pb::Boundary::OPTIMIZER_END) {
    const auto made = std::ranges::find(optimizers_, boundary.optimizer(), &pb::Construction::optimizer);
    setup_stack_ = made != optimizers_.end() ? made->stack() : 0;
    has_used_optimizer_ = true;
  } else if (boundary.event() == pb::Boundary::BACKWARD_END && !has_used_optimizer_) {
    setup_stack_ = latest_stack_;
  }
}

}  // namespace stallwatch
