// This process's link to the collector, from the load of PyTorch, through forks, to exit.
//
// All state that hooks see is trivially destructible and never torn down: the job's threads go on calling
// hooks while exit handlers run.
#pragma once

#include "proto/shared_memory.h"

namespace stallwatch::shim {

// The shared memory. It is null until the session starts, and stays null if that fails.
extern constinit SharedProcess* shared_process;

// Joins the collector, and makes the calling thread the stepping one.
bool StartSession();

// Notes that this process trains. Exit then waits for the summary, and a held complaint is printed.
void NoteTraining();

// Makes exit wait for the summary, also in a process that has not trained yet.
void NoteUncaughtException();

// Says once that the collector has ended, if it has. The stepping thread calls this now and then. It makes
// system calls only if that thread's ring has not been read since the last call.
void CheckOnCollector();

// Marks a clean exit, and waits up to a second for the summary if the process has trained. It is safe to call
// again, in any process and from a signal handler.
void FinishSession(int status);

// Arranges for FinishSession to run. Python calls this once it has shut down, but before it gives its status
// to `exit`.
void FinishSessionSoon();

// Whether what is written to `descriptor` lands where alerts do.
bool SharesStderr(int descriptor);

}  // namespace stallwatch::shim
