// Sums the times of a profile's outermost operators and of its autograd nodes, by name and by stack, for a
// NodeProfile record. The callers hold the ProfileLock, except where a function says otherwise.
#pragma once

#include <cstdint>

#include "shim/core/thread.h"

namespace stallwatch::shim {

void StartLineProfile();
// Stops the sums and writes them, unless that has been done. The caller must not hold the lock.
void FinishLineProfile(uint64_t calls, bool is_partial);

// Only the thread that owns the profile calls these four.
void BeginOperatorOfLine(const char* name, uint64_t stack);
void EndOperatorOfLine();
void BeginPassOfLines();
void EndPassOfLines();

// A node's time runs until the next one begins, because the engine adds up its gradients in between.
void BeginNodeOfLine(const char* name, uint64_t stack);
void EndNodeOfLine();

}  // namespace stallwatch::shim
