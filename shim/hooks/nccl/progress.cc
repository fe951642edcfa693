#include "shim/hooks/nccl/progress.h"

#include <algorithm>
#include <utility>

#include "shim/events/groups.h"
#include "shim/hooks/nccl/wrapper.h"

namespace stallwatch::shim {
namespace {

// The host runs ahead of the GPU, so a call is queued at first. Only a long time in the queue is news.
constexpr uint64_t kLongQueued = kSecond;

struct Mark {
  Ticket ticket;
  bool is_end = false;
  bool was_queued = false;
  uint64_t launch_ns = 0;
};

struct Launch {
  Ticket ticket;
  const void* stream = nullptr;
};

struct RecordedEvent {
  const void* event = nullptr;
  const void* stream = nullptr;
};

constinit HandleTable<Mark, 1024> marks_by_event;
constinit std::atomic<bool> has_launched{false};

// The last call on each stream, if no event has followed it yet.
STALLWATCH_THREAD_LOCAL Launch unmarked[4];
STALLWATCH_THREAD_LOCAL RecordedEvent last_event;

Launch* FindUnmarked(const void* stream) {
  Launch* const found = std::ranges::find_if(
      unmarked, [&](const Launch& launch) { return launch.ticket && launch.stream == stream; });
  return found != std::end(unmarked) ? found : nullptr;
}

}  // namespace

void NoteNcclLaunch(Ticket ticket, const void* stream) {
  has_launched.store(true, std::memory_order_relaxed);
  Launch* room = FindUnmarked(stream);
  if (room == nullptr)
    room = std::ranges::min_element(unmarked, {}, [](const Launch& each) { return each.ticket.number; });
  *room = {ticket, stream};
  const RecordedEvent before = std::exchange(last_event, {});
  if (before.event == nullptr || before.stream != stream) return;
  const GroupsLock lock;
  marks_by_event[KeyOf(before.event)] = {.ticket = ticket, .launch_ns = NowNs()};
}

void NoteEventRecord(const void* event, const void* stream) {
  // Until ncclGroupEnd, the calls are not on the stream.
  Launch* const launch = nccl_thread.group_depth == 0 ? FindUnmarked(stream) : nullptr;
  last_event = launch == nullptr ? RecordedEvent{event, stream} : RecordedEvent{};
  if (!has_launched.load(std::memory_order_relaxed)) return;
  const GroupsLock lock;
  marks_by_event.Take(KeyOf(event));
  if (launch != nullptr)
    marks_by_event[KeyOf(event)] = {.ticket = std::exchange(*launch, {}).ticket, .is_end = true};
}

void NoteEventState(const void* event, bool reached) {
  if (!has_launched.load(std::memory_order_relaxed)) return;
  const GroupsLock lock;
  if (reached) {
    const Mark mark = marks_by_event.Take(KeyOf(event));
    if (mark.is_end) RecordCompletion(lock, mark.ticket);
    if (mark.was_queued) RecordQueued(lock, mark.ticket, false);
    return;
  }
  Mark* const mark = marks_by_event.Find(KeyOf(event));
  if (mark == nullptr || mark->is_end || mark->was_queued || NowNs() - mark->launch_ns < kLongQueued) return;
  mark->was_queued = true;
  RecordQueued(lock, mark->ticket, true);
}

}  // namespace stallwatch::shim
