#include "collector/live/consoles.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>

#include "collector/observe/proc.h"

namespace stallwatch {

Consoles::Consoles() : own_(std::make_unique<Console>(Descriptor(STDERR_FILENO))) {}

void Consoles::Add(uint32_t root, Descriptor standard_error) {
  if (standard_error) by_root_[root] = std::make_unique<Console>(std::move(standard_error));
}

Console& Consoles::Main() {
  return own_is_released_ && !by_root_.empty() ? *by_root_.begin()->second : *own_;
}

Console& Consoles::Of(const WatchedProcess& process) {
  const auto found = by_root_.find(process.root());
  return found != by_root_.end() ? *found->second : Main();
}

void Consoles::Drain(uint64_t patience_ns) const {
  own_->Drain(patience_ns);
  for (const auto& [root, console] : by_root_) console->Drain(patience_ns);
}

void Consoles::ReleaseOwn() {
  own_is_released_ = true;
  dup2(Descriptor(open("/dev/null", O_WRONLY | O_CLOEXEC)).get(), STDERR_FILENO);
}

void Consoles::ReleaseAbandoned(const Job& job) {
  const std::vector<WatchedProcess*> processes = job.processes();
  const auto shares_own = [](const WatchedProcess* process) {
    return MayShare(process->pid(), STDERR_FILENO);
  };
  if (own_->has_reader() && !own_is_released_ && std::ranges::none_of(processes, shares_own)) ReleaseOwn();
  absl::erase_if(by_root_, [&](const auto& entry) {
    const Console& console = *entry.second;
    return std::ranges::none_of(processes, [&](const WatchedProcess* process) {
      return process->root() == entry.first &&
             (!console.has_reader() || MayShare(process->pid(), console.descriptor()));
    });
  });
}

void Consoles::ReleaseAll() {
  if (own_->has_reader()) ReleaseOwn();
  by_root_.clear();
}

}  // namespace stallwatch
