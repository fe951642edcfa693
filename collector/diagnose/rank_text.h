// How findings speak of many ranks: those that do the same are named together.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "collector/diagnose/finding.h"
#include "collector/diagnose/wait_graph.h"

namespace stallwatch {

// Sorted, and each once.
std::vector<uint32_t> Numbers(const Ranks& ranks);
Ranks RanksOf(std::span<const Waiter> waiters);

// "rank 1 waits" or "ranks 1-3 wait"
std::string RanksThat(const Ranks& ranks, std::string_view one_does, std::string_view many_do);

// "all_reduce of 4.0 MiB"
std::string CallName(const pb::Collective& call);

// Those in the same kind of call at the same line, in the order in which the first of each came.
std::vector<std::vector<Waiter>> GroupByCall(const Stacks& stacks, std::span<const Waiter> waiters);

// A finding that lasts as long as `waiters` wait, with a note for each call in which they do.
Finding WaitFinding(const Timeline& timeline, const char* id, const Ranks& at_fault,
                    std::span<const Waiter> waiters);

}  // namespace stallwatch
