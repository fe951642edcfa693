// Makes the threads on which PyTorch runs a GPU's backward passes known to the collector, which then samples
// them.
//
// Hooks, custom `backward` functions, recomputation and the compiling of a backward graph all run there,
// while the stepping thread only waits.
#pragma once

namespace stallwatch::shim {

// Call this on a thread that has a slot and launches a kernel. It does nothing on any but those threads.
void NoteAutogradThread();

}  // namespace stallwatch::shim
