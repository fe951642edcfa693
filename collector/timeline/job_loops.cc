#include "collector/timeline/job_loops.h"

#include <algorithm>
#include <ranges>

namespace stallwatch {
namespace {

using Frame = pb::Frame;

// A Parting is the place where two stacks first differ. The frames are null unless both are in the same
// function there.
struct Parting {
  const Frame* first = nullptr;
  const Frame* second = nullptr;
  bool is_in_loop = false;  // a frame that both stacks share is in a loop that may train
};

bool IsSameFunction(const Frame& first, const Frame& second) {
  return first.function() == second.function() && first.file() == second.file();
}

bool Holds(const Frame& frame, uint32_t loop) { return std::ranges::count(frame.loops(), loop) > 0; }

// Returns the innermost frame of `stack` that is in the same function as `other`, or null.
const Frame* FindFunction(const Stacks& stacks, uint64_t stack, const Frame& other) {
  for (const uint32_t index : stacks.FrameIndexes(stack)) {
    if (IsSameFunction(stacks.FrameAt(index), other)) return &stacks.FrameAt(index);
  }
  return nullptr;
}

Parting FindParting(const Stacks& stacks, uint64_t first_stack, uint64_t second_stack) {
  const auto firsts = std::views::reverse(stacks.FrameIndexes(first_stack));
  const auto seconds = std::views::reverse(stacks.FrameIndexes(second_stack));
  const auto [first, second] = std::ranges::mismatch(firsts, seconds);
  Parting parting;
  bool is_in_framework = false;
  for (const uint32_t index : std::ranges::subrange(firsts.begin(), first)) {
    const Frame& frame = stacks.FrameAt(index);
    const uint32_t activities = FrameActivities(frame.file(), frame.function());
    // A forked child still has its parent's frames, but never returns to their loops.
    if ((activities & kForked) != 0) parting.is_in_loop = false;
    // Only a loop of the user's or of a training framework can be the training loop. Another library, such as
    // a parser of command lines, may just call the script's main function from a loop.
    is_in_framework |= (activities & kFrameworkLoop) != 0;
    const bool may_train =
        stacks.OwnerOf(frame) == Owner::kUser || (is_in_framework && (activities & kDoingWork) != 0);
    if (may_train && !frame.loops().empty()) parting.is_in_loop = true;
  }
  if (first != firsts.end() && second != seconds.end() &&
      IsSameFunction(stacks.FrameAt(*first), stacks.FrameAt(*second))) {
    parting.first = &stacks.FrameAt(*first);
    parting.second = &stacks.FrameAt(*second);
  }
  return parting;
}

// The job has passed `setup` and is now at `wait`, in the same function. If `wait` comes first, it has gone
// round.
bool GoesOnToSetup(const Frame& wait, const Frame& setup) {
  return wait.line() <= setup.line() || (!wait.loops().empty() && Holds(setup, wait.loops(0)));
}

bool GoesOnToTraining(const Frame& wait, const Frame& training) {
  return wait.line() <= training.line() ||
         std::ranges::any_of(wait.loops(), [&](uint32_t loop) { return Holds(training, loop); });
}

}  // namespace

bool WaitsForNextTask(const Stacks& stacks, uint64_t stack, uint64_t setup_stack) {
  const Parting parting = FindParting(stacks, stack, setup_stack);
  return parting.first != nullptr && GoesOnToSetup(*parting.first, *parting.second);
}

bool WaitsBelowSetup(const Stacks& stacks, uint64_t stack, uint64_t setup_stack) {
  const Parting parting = FindParting(stacks, stack, setup_stack);
  return parting.first != nullptr && parting.first->line() > parting.second->line();
}

bool WaitsInTrainingLoop(const Stacks& stacks, uint64_t stack, uint64_t training_stack) {
  const Parting parting = FindParting(stacks, stack, training_stack);
  return parting.first != nullptr && stacks.OwnerOf(*parting.first) != Owner::kPython &&
         (parting.is_in_loop || GoesOnToTraining(*parting.first, *parting.second));
}

bool HasLeftTrainingLoop(const Stacks& stacks, uint64_t stack, uint64_t training_stack) {
  const Parting parting = FindParting(stacks, stack, training_stack);
  return parting.first != nullptr && !parting.is_in_loop &&
         !GoesOnToTraining(*parting.first, *parting.second);
}

bool WaitsInEndlessLoop(const Stacks& stacks, uint64_t stack) {
  bool has_passed_user = false;
  for (const uint32_t index : stacks.FrameIndexes(stack)) {
    const Frame& frame = stacks.FrameAt(index);
    const uint32_t activities = FrameActivities(frame.file(), frame.function());
    if ((activities & kForked) != 0) return false;
    // A library's loop counts if the library itself waits, but not if it has called the user's code that
    // does.
    const bool is_users = stacks.OwnerOf(frame) == Owner::kUser;
    if (frame.in_endless_loop() && (is_users || (!has_passed_user && (activities & kDoingWork) != 0)))
      return true;
    has_passed_user |= is_users;
  }
  return false;
}

const Frame* AwaitInTrainingLoop(const Stacks& stacks, const pb::Pulse& pulse) {
  const Frame* innermost = nullptr;
  for (const uint32_t index : stacks.FrameIndexes(pulse.coroutine_stack())) {
    const Frame& wait = stacks.FrameAt(index);
    // A library's coroutines go round from one request to the next. A coroutine that the training stack lacks
    // has merely taken the memory of one that has ended.
    const Frame* const training = FindFunction(stacks, pulse.training_stack(), wait);
    if (training == nullptr || stacks.OwnerOf(wait) != Owner::kUser) continue;
    if (innermost == nullptr) innermost = &wait;
    // This coroutine is still in the call that trained, and will not make that call again.
    if (wait.line() == training->line() && wait.loops().empty()) continue;
    const Frame* const setup = FindFunction(stacks, pulse.setup_stack(), wait);
    if (setup != nullptr && GoesOnToSetup(wait, *setup)) return nullptr;
    if (GoesOnToTraining(wait, *training)) return innermost;
  }
  return nullptr;
}

bool IsInTrainingFunction(const Stacks& stacks, uint64_t stack, uint64_t training_stack) {
  const Frame* const training = stacks.LineToBlame(training_stack);
  return training != nullptr && FindFunction(stacks, stack, *training) != nullptr;
}

}  // namespace stallwatch
