// Gathers the hooks that this Python or PyTorch does not allow, so that one line names them all.
#pragma once

#include <string_view>

namespace stallwatch::shim {

// Notes `what` unless `hooked`. The text says what goes unseen, and in brackets what follows from that.
void ExpectHook(bool hooked, std::string_view what);

// Writes the line as a blind spot, if any hook is missing. Needs the GIL.
void RecordMissingHooks();

}  // namespace stallwatch::shim
