// Finds this job's collector, or starts it, and hands it our shared memory.
#pragma once

namespace stallwatch::shim {

// On failure, holds a complaint. Leaves no descriptor open that the job could close or reuse.
bool JoinCollector(int shared_memory);

// Joins the parent's collector, with only calls that are safe after fork.
bool RejoinCollector(int shared_memory);

// Whether nothing listens any more where this process joined. Keeps errno.
bool CollectorIsGone();

}  // namespace stallwatch::shim
