#include "collector/timeline/idle.h"

#include "collector/timeline/job_loops.h"

namespace stallwatch {
namespace {

bool Does(const pb::Pulse& pulse, const Stacks& stacks, uint32_t activities) {
  return (stacks.Activities(pulse.stack()) & activities) != 0;
}

bool IsBetweenTasks(const pb::Pulse& pulse, const Stacks& stacks) {
  // A job with neither modules nor an optimizer shows nothing of its loops, and gets the benefit of the
  // doubt.
  const bool is_unknown = pulse.setup_stack() == 0 && pulse.training_stack() == 0;
  return is_unknown || WaitsForNextTask(stacks, pulse.stack(), pulse.setup_stack());
}

// A training loop may accept connections itself, as from a simulator that has to come back.
bool AcceptsWhileTraining(const pb::Pulse& pulse, const Stacks& stacks) {
  return Does(pulse, stacks, kAccepting) && !IsBetweenTasks(pulse, stacks) &&
         IsInTrainingFunction(stacks, pulse.stack(), pulse.training_stack());
}

// An event loop also rests while a step waits for something that never comes. Either the step runs the event
// loop, or the event loop runs the step.
bool EventLoopHoldsUpTraining(const pb::Pulse& pulse, const Stacks& stacks) {
  if (AwaitInTrainingLoop(stacks, pulse) != nullptr) return true;
  return WaitsInTrainingLoop(stacks, pulse.stack(), pulse.training_stack()) && !IsBetweenTasks(pulse, stacks);
}

// A hand-written worker reads its tasks just as a learner reads its batches.
bool QueueReaderIsIdle(const pb::Pulse& pulse, const Stacks& stacks, const IdleContext& context) {
  if (context.has_peers) return false;
  // Workers that keep their models may wait for the slowest one's round to end.
  if (Does(pulse, stacks, kInChildProcess) && context.other_rank_has_work) return true;
  // No task can come while whoever hands them out waits too.
  const bool may_get_task = Does(pulse, stacks, kInChildProcess | kInThread) && !pulse.parent_waits();
  // A script's main thread that reads a queue may be waiting for the results of a trainer that has died.
  if (pulse.trainer_has_ended()) return may_get_task;
  return IsBetweenTasks(pulse, stacks) && (may_get_task || pulse.listens());
}

}  // namespace

bool IsWithinStep(const pb::Pulse& pulse) {
  const pb::Phase phase = pulse.phase();
  return phase == pb::PHASE_DATA || phase == pb::PHASE_BACKWARD || phase == pb::PHASE_OPTIMIZER;
}

bool IsIdle(const pb::Pulse& pulse, const Stacks& stacks, const IdleContext& context) {
  if (IsWithinStep(pulse) || Does(pulse, stacks, kRendezvous | kInModule)) return false;
  if (Does(pulse, stacks, kAwaitingWork)) return !AcceptsWhileTraining(pulse, stacks);
  const bool serves = pulse.listens() && !context.has_peers;
  if (Does(pulse, stacks, kInEventLoop) && serves) return !EventLoopHoldsUpTraining(pulse, stacks);
  if (Does(pulse, stacks, kReadingQueue)) return QueueReaderIsIdle(pulse, stacks, context);
  return pulse.trainer_has_ended() && !pulse.script_has_ended() &&
         (serves || pulse.wait() == pb::WAIT_POLL || pulse.wait() == pb::WAIT_NETWORK);
}

}  // namespace stallwatch
