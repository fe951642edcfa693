// The entry into the collector's loop. This header includes none of the loop's own, which would make the
// program's `main` take several times as long to compile.
#pragma once

#include <atomic>

namespace stallwatch {

// Takes its settings from the environment, watches the job whose processes join on kListenerDescriptor, and
// then ends the program.
[[noreturn]] void RunCollector(const std::atomic<bool>& asked_to_end);

}  // namespace stallwatch
