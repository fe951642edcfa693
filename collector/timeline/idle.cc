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
  // A learner may make its optimizer inside its loop too, when the first batch comes.
  return is_unknown ||
         (WaitsForNextTask(stacks, pulse.stack(), pulse.setup_stack()) && !pulse.has_resumed_here());
}

// A training loop may accept connections itself, as from a simulator that has to come back.
bool AcceptsWhileTraining(const pb::Pulse& pulse, const Stacks& stacks) {
  return Does(pulse, stacks, kAccepting) && !IsBetweenTasks(pulse, stacks) &&
         !HasLeftTrainingLoop(stacks, pulse.stack(), pulse.training_stack()) &&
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
  const bool may_await_round = Does(pulse, stacks, kAwaitingProcess) || IsBetweenTasks(pulse, stacks);
  if (Does(pulse, stacks, kInChildProcess) && context.other_rank_has_work && may_await_round) return true;
  // A worker that reads a queue is stuck, and not idle, if the parent that sends its tasks is blocked too. It
  // also counts as stuck if the trace does not record whether the parent is blocked.
  const bool may_get_task =
      Does(pulse, stacks, kInChildProcess | kInThread) && pulse.has_parent_waits() && !pulse.parent_waits();
  // Unless its loop is endless, the reader may be waiting for the result of a trainer or an evaluator that
  // has died.
  const bool takes_requests = WaitsInEndlessLoop(stacks, pulse.stack());
  if (pulse.trainer_has_ended()) return may_get_task && takes_requests;
  if (IsBetweenTasks(pulse, stacks)) {
    if (takes_requests) return may_get_task || pulse.listens();
    // A loop with an end that builds its model first, and reads the queue afterwards, waits for a result.
    return may_get_task && !WaitsBelowSetup(stacks, pulse.stack(), pulse.setup_stack());
  }
  return takes_requests && (may_get_task || pulse.listens()) &&
         HasLeftTrainingLoop(stacks, pulse.stack(), pulse.training_stack());
}

// A pool's thread gets its tasks from its own process, which hangs if its main thread is blocked for good.
bool PoolOrServerIsIdle(const pb::Pulse& pulse, const Stacks& stacks) {
  if (Does(pulse, stacks, kInThread) && pulse.parent_waits() && !pulse.listens()) return false;
  return !AcceptsWhileTraining(pulse, stacks);
}

}  // namespace

bool IsWithinStep(const pb::Pulse& pulse) {
  const pb::Phase phase = pulse.phase();
  return phase == pb::PHASE_DATA || phase == pb::PHASE_BACKWARD || phase == pb::PHASE_OPTIMIZER;
}

bool IsIdle(const pb::Pulse& pulse, const Stacks& stacks, const IdleContext& context) {
  if (IsWithinStep(pulse) || Does(pulse, stacks, kRendezvous | kInModule)) return false;
  if (Does(pulse, stacks, kAwaitingWork)) return PoolOrServerIsIdle(pulse, stacks);
  const bool serves = pulse.listens() && !context.has_peers;
  if (Does(pulse, stacks, kInEventLoop) && serves) return !EventLoopHoldsUpTraining(pulse, stacks);
  if (Does(pulse, stacks, kReadingQueue)) return QueueReaderIsIdle(pulse, stacks, context);
  return pulse.trainer_has_ended() && !pulse.script_has_ended() &&
         (serves || pulse.wait() == pb::WAIT_POLL || pulse.wait() == pb::WAIT_NETWORK);
}

}  // namespace stallwatch
