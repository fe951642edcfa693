#include "shim/hooks/torch/line_profile.h"

#include <algorithm>
#include <span>

#include "shim/hooks/torch/profile_groups.h"
#include "shim/hooks/torch/spin_lock.h"

namespace stallwatch::shim {
namespace {

// With their names, these fit into one record.
constexpr size_t kMaxNodeGroupsWritten = 128;
constexpr size_t kMaxOperatorGroupsWritten = 256;

struct LineProfile {
  bool is_running;
  bool lacks_room;
  uint32_t pass;
  uint64_t backward_begin_ns;
  uint64_t backward_ns;
  NodeGroup* open_operator;
  uint64_t operator_begin_ns;
  ProfileGroups nodes;
  ProfileGroups operators;
};

constinit LineProfile line_profile = {};

struct LastNode {
  uint32_t pass = 0;
  uint32_t charged_launches = 0;
  NodeGroup* group = nullptr;
  uint64_t charged_until_ns = 0;
};

STALLWATCH_THREAD_LOCAL LastNode last_node;

// Adds the kernels that the last node has launched to its group, so that the collector can tell which line a
// slow kernel comes from.
void ChargeLaunches() {
  const LastLaunches& launches = shared_process->cuda.last_launches;
  const uint32_t end = launches.launched.load(std::memory_order_relaxed);
  const uint32_t count = std::min(end - last_node.charged_launches, LastLaunches::kKept);
  last_node.charged_launches = end;
  for (uint32_t place = end - count; place != end && last_node.group != nullptr; ++place) {
    const uint32_t kernel = launches.At(place);
    const std::span known(last_node.group->kernels);
    const auto room = std::ranges::find_if(known, [&](uint32_t each) { return each == kernel || each == 0; });
    if (room != known.end()) *room = kernel;
  }
}

void ChargeLastNode() {
  const uint64_t now_ns = NowNs();
  if (last_node.pass != line_profile.pass) last_node.group = nullptr;
  if (last_node.group != nullptr) last_node.group->duration_ns += now_ns - last_node.charged_until_ns;
  ChargeLaunches();
  last_node.pass = line_profile.pass;
  last_node.charged_until_ns = now_ns;
}

}  // namespace

void StartLineProfile() {
  line_profile.nodes.Clear();
  line_profile.operators.Clear();
  line_profile.backward_ns = 0;
  line_profile.open_operator = nullptr;
  line_profile.lacks_room = false;
  line_profile.is_running = true;
}

void FinishLineProfile(uint64_t calls, bool is_partial) {
  {
    const ProfileLock lock;
    if (!line_profile.is_running) return;
    line_profile.is_running = false;
    line_profile.open_operator = nullptr;
  }
  if (const Recording recording; recording) {
    recording.Write().NodeProfile({.nodes = line_profile.nodes.Costliest(kMaxNodeGroupsWritten),
                                   .operators = line_profile.operators.Costliest(kMaxOperatorGroupsWritten),
                                   .backward_ns = line_profile.backward_ns,
                                   .calls = calls,
                                   .is_partial = is_partial || line_profile.lacks_room});
  }
}

void BeginOperatorOfLine(const char* name, uint64_t stack) {
  if (!line_profile.is_running) return;
  line_profile.open_operator = line_profile.operators.Count(name, stack);
  line_profile.lacks_room |= line_profile.open_operator == nullptr;
  line_profile.operator_begin_ns = NowNs();
}

void EndOperatorOfLine() {
  if (line_profile.open_operator != nullptr)
    line_profile.open_operator->duration_ns += NowNs() - line_profile.operator_begin_ns;
  line_profile.open_operator = nullptr;
}

void BeginPassOfLines() {
  ++line_profile.pass;
  line_profile.backward_begin_ns = NowNs();
}

void EndPassOfLines() { line_profile.backward_ns += NowNs() - line_profile.backward_begin_ns; }

void BeginNodeOfLine(const char* name, uint64_t stack) {
  if (!line_profile.is_running) return;
  ChargeLastNode();
  last_node.group = line_profile.nodes.Count(name, stack);
}

void EndNodeOfLine() {
  if (line_profile.is_running) ChargeLastNode();
}

}  // namespace stallwatch::shim
