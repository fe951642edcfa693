// Counts what the job sends, so that the collector can tell a slow upload from a hang.
//
// TLS libraries send with `write`, and so does a job that logs to a file while it hangs. Asking the kernel
// which of the two a descriptor is would add a system call to every write, so the wrappers that make
// descriptors note it here.
#pragma once

#include <sys/types.h>

namespace stallwatch::shim {

// Each of these functions returns its last argument unchanged, so that a wrapper can put it around the value
// that it passes on.
int NoteOpened(int descriptor);
int NoteConnection(int descriptor);
ssize_t NoteSent(ssize_t size);
// A write to a file or a pipe is an upload only if it had to wait, as on a mounted bucket.
ssize_t NoteWritten(int descriptor, bool has_waited, ssize_t size);

}  // namespace stallwatch::shim
