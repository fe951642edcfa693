#include "collector/steps/group_watcher.h"

#include <algorithm>
#include <ranges>

#include "collector/base/phases.h"

namespace stallwatch {
namespace {

// Healthy calls end sooner, and so cost the trace nothing. This time is well below the shortest
// silence that counts as stuck.
constexpr uint64_t kLongOpen = 700 * kMillisecond;
constexpr size_t kMaxGroups = 1024;
constexpr size_t kMaxOpen = 4096;
constexpr int kMaxUnfinishedWritten = 16;
// The first calls are all written, so that a timeline of the first steps is complete. After those, a pulse
// writes only its longest calls, which keeps the trace small.
constexpr uint64_t kCallsAllWritten = 1000;
constexpr size_t kCallsInPulse = 6;

}  // namespace

bool GroupWatcher::Take(const pb::Record& record) {
  if (!record.has_group() && !record.has_collective()) return false;
  const uint64_t id = record.has_group() ? record.group().id() : record.collective().group();
  if (groups_.size() >= kMaxGroups && !groups_.contains(id)) return true;
  Group& group = groups_[id];
  if (record.has_group()) {
    if (!world_) world_ = record.group();
    group.is_nccl = record.group().is_nccl();
    return false;
  }
  const pb::Collective& call = record.collective();
  if (call.completed()) {
    Complete(group, {record.time_ns(), call});
  } else if (!call.has_queued()) {
    Arrive(group, {record.time_ns(), call});
  } else if (const auto open = group.open.find(call.ticket()); open != group.open.end()) {
    open->second.call.set_queued(call.queued());
  }
  return true;
}

void GroupWatcher::Arrive(Group& group, TimedCall arrival) {
  const pb::Collective::Kind kind = arrival.call.kind();
  const uint64_t ticket = arrival.call.ticket();
  if (kind == pb::Collective::SEND || kind == pb::Collective::RECEIVE) {
    ++group.transfers;
  } else {
    group.arrived = std::max(group.arrived, arrival.call.sequence());
    group.arrival_ns = arrival.time_ns;
  }
  if (group.open.size() >= kMaxOpen) group.open.erase(std::prev(group.open.end()));
  group.open[ticket] = std::move(arrival);
  const auto early = group.early_completions.extract(ticket);
  if (early) Complete(group, early.mapped());
}

void GroupWatcher::Complete(Group& group, const TimedCall& completion) {
  const uint64_t ticket = completion.call.ticket();
  if (!group.open.contains(ticket)) {
    if (group.early_completions.size() >= kMaxOpen)
      group.early_completions.erase(group.early_completions.begin());
    group.early_completions[ticket] = completion;
    return;
  }
  // NCCL runs a group's calls in order, so one completion also stands for all the calls before it.
  auto open = group.is_nccl ? group.open.begin() : group.open.find(ticket);
  while (open != group.open.end() && open->first <= ticket) {
    pb::Collective& call = open->second.call;
    if (completion.call.failed()) {
      call.set_failed(true);
      if (call.error().empty()) call.set_error(completion.call.error());
    }
    if (call.failed()) {
      ++open;
      continue;
    }
    call.set_completed(true);
    call.set_bytes(std::max(call.bytes(), completion.call.bytes()));
    call.set_duration_ns(SaturatingSub(completion.time_ns, open->second.time_ns));
    call.clear_ticket();
    if (completed_.size() < kMaxOpen) completed_.push_back({completion.time_ns, std::move(call)});
    open = group.open.erase(open);
  }
}

void GroupWatcher::WriteCompleted() {
  if (written_calls_ >= kCallsAllWritten && completed_.size() > kCallsInPulse) {
    std::ranges::nth_element(completed_, completed_.begin() + kCallsInPulse, std::greater(),
                             [](const TimedCall& each) { return each.call.duration_ns(); });
    completed_.resize(kCallsInPulse);
  }
  written_calls_ += completed_.size();
  for (TimedCall& each : completed_) {
    pb::Record record = NewRecord(process_, each.time_ns);
    *record.mutable_collective() = std::move(each.call);
    sink_(record);
  }
  completed_.clear();
}

void GroupWatcher::Write(uint64_t now_ns, bool has_ended) {
  WriteCompleted();
  const auto is_old = [&](uint64_t time_ns) {
    return has_ended || SaturatingSub(now_ns, time_ns) >= kLongOpen;
  };
  pb::Record record = NewRecord(process_, now_ns);
  for (auto& [id, group] : groups_) {
    pb::GroupStates::State state;
    state.set_group(id);
    state.set_transfers(group.transfers);
    for (const auto& [ticket, open] : group.open) {
      if (state.unfinished_size() == kMaxUnfinishedWritten) break;
      if (open.call.failed() || is_old(open.time_ns)) *state.add_unfinished() = open.call;
    }
    // The count matters only once the group has come to rest.
    const bool is_at_rest = !state.unfinished().empty() || is_old(group.arrival_ns);
    state.set_arrived(is_at_rest ? group.arrived : group.written.arrived());
    if (state.SerializeAsString() == group.written.SerializeAsString()) continue;
    group.written = state;
    *record.mutable_group_states()->add_groups() = state;
  }
  if (record.has_group_states()) sink_(record);
}

}  // namespace stallwatch
