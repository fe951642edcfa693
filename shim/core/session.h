// This process's link to the collector, from the load of PyTorch, through forks, to exit.
//
// All state that hooks see is trivially destructible and never torn down: the job's threads go on calling
// hooks while exit handlers run.
#pragma once

#include "proto/shared_memory.h"

namespace stallwatch::shim {

// Null until the session starts, and where it could not.
extern constinit SharedProcess* shared_process;

// Joins the collector, and makes the calling thread the stepping one.
bool StartSession();

// From now on, exit waits for the summary, and a held complaint is worth printing.
void NoteTraining();

// Exit then waits for the summary too.
void NoteUncaughtException();

// Says once that the collector has ended, if it has. For the stepping thread to call now and then: it makes
// system calls only if that thread's ring has not been read since the last time.
void CheckOnCollector();

// Marks a clean exit. Safe to call again, in any process and from a signal handler.
void FinishSession(int status);

// For when Python has shut down, and has yet to give its status to `exit`.
void FinishSessionSoon();

// Whether what is written to `descriptor` lands where alerts do.
bool SharesStderr(int descriptor);

}  // namespace stallwatch::shim
