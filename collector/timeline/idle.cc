#include "collector/timeline/idle.h"

#include <algorithm>

namespace stallwatch {

bool IsInTrainingFunction(const Stacks& stacks, uint64_t stack, uint64_t training_stack) {
  const pb::Frame* const training = stacks.LineToBlame(training_stack);
  return training != nullptr && std::ranges::any_of(stacks.FrameIndexes(stack), [&](uint32_t index) {
           const pb::Frame& frame = stacks.FrameAt(index);
           return frame.function() == training->function() && frame.file() == training->file();
         });
}

bool IsWithinStep(const pb::Pulse& pulse) {
  const pb::Phase phase = pulse.phase();
  return phase == pb::PHASE_DATA || phase == pb::PHASE_BACKWARD || phase == pb::PHASE_OPTIMIZER;
}

bool IsIdle(const pb::Pulse& pulse, const Stacks& stacks, const IdleContext& context) {
  const auto does = [activities = stacks.Activities(pulse.stack())](Activity activity) {
    return (activities & activity) != 0;
  };
  if (IsWithinStep(pulse) || does(kRendezvous)) return false;
  if (does(kAwaitingWork)) {
    // A training loop may accept connections itself, as from a simulator that has to come back.
    const bool accepts = stacks.FrameAt(stacks.FrameIndexes(pulse.stack()).front()).function() == "accept";
    return !accepts || !pulse.built_graph() ||
           !IsInTrainingFunction(stacks, pulse.stack(), pulse.training_stack());
  }

  // An event loop also rests while a coroutine that trains waits for something that never comes.
  const bool serves = pulse.listens() && !context.has_peers;
  if (does(kInEventLoop) && serves) return true;
  // A main thread that reads a queue may be waiting for the results of a trainer that has died.
  if (pulse.trainer_has_ended() && !does(kReadingQueue) && !pulse.script_has_ended())
    return serves || pulse.wait() == pb::WAIT_POLL || pulse.wait() == pb::WAIT_NETWORK;

  // A hand-written worker reads its tasks just as a learner reads its batches. The learner is stuck if
  // nothing else in the job moves: its parent and the parent's other children only wait, and no other rank
  // has work.
  if (!does(kReadingQueue) || !does(kInChildProcess) || context.has_peers) return false;
  return context.other_rank_has_work ||
         (!pulse.parent_waits() && !IsInTrainingFunction(stacks, pulse.stack(), pulse.training_stack()));
}

}  // namespace stallwatch
