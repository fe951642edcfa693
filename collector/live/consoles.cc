#include "collector/live/consoles.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>

#include "collector/live/observe/proc.h"

namespace stallwatch {

Consoles::Consoles() : own_(std::make_unique<Console>(Descriptor(STDERR_FILENO))) {}

void Consoles::Add(const WatchedProcess& process, Descriptor standard_error) {
  if (!standard_error) return;
  const auto name = [](int descriptor) { return DescribeDescriptor(getpid(), descriptor); };
  if (process.parent() != 0 && name(standard_error.get()) == name(Of(process).front()->descriptor())) return;
  by_process_[process.number()] = std::make_unique<Console>(std::move(standard_error));
}

Console& Consoles::Main() {
  return own_is_released_ && !by_process_.empty() ? *by_process_.begin()->second : *own_;
}

std::vector<Console*> Consoles::Of(const WatchedProcess& process) {
  const auto of_root = by_process_.find(process.root());
  std::vector<Console*> consoles = {of_root != by_process_.end() ? of_root->second.get() : &Main()};
  const auto own = by_process_.find(process.number());
  if (own != by_process_.end() && own->second.get() != consoles.front())
    consoles.push_back(own->second.get());
  return consoles;
}

void Consoles::Drain(uint64_t timeout_ns) const {
  own_->Drain(timeout_ns);
  for (const auto& [number, console] : by_process_) console->Drain(timeout_ns);
}

// Descriptor 2 is pointed at /dev/null and not closed, or the next file to be opened would get that number.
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
  absl::erase_if(by_process_, [&](const auto& entry) {
    const Console& console = *entry.second;
    return std::ranges::none_of(processes, [&](const WatchedProcess* process) {
      return (process->root() == entry.first || process->number() == entry.first) &&
             (!console.has_reader() || MayShare(process->pid(), console.descriptor()));
    });
  });
}

void Consoles::ReleaseAll() {
  if (own_->has_reader()) ReleaseOwn();
  by_process_.clear();
}

}  // namespace stallwatch
