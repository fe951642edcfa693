// Names the modules that allocate blocks, and finds the blocks that hold their weights.
//
// Both take the GIL, which an allocator's hook must not ask for. So a block from an unknown module only sets
// a flag. At the next call of an unknown module, the stepping thread then reads the whole model from the
// `_modules` dictionaries. Each allocator's first listed block sets the flag too, so a model whose weights
// are listed is known before it runs.
#pragma once

#include <atomic>
#include <cstdint>

#include "shim/hooks/torch/memory/block_place.h"

namespace stallwatch::shim {

// Every module call reads this.
inline constinit std::atomic<bool> wants_module_names{false};
// This is the address of the name of `Module._call_impl`, or 0 until a module has been named.
inline constinit std::atomic<uint64_t> name_of_module_call{0};

// `frame` is that of a module's `_call_impl`, which has just begun. Needs the GIL.
void NameModulesIfUnknown(uint64_t frame);

// Has the next model that is called read again, since its weights may have moved or only just been made.
void AskToReadModelAgain();

struct ModuleName {
  char path[96];
  char type[48];
};

// The rest need MemoryLock.

// Returns the number of the module's name, or 0 if it has none.
uint16_t NoteBlockOfModule(const BlockPlace& place);
// `number` must not be 0.
const ModuleName& NameOfModule(uint16_t number);
// Returns how many of a thousand modules with weights have allocated a block for this batch, in the model
// that the place is in. Returns 0 if that model is unknown.
uint32_t PerMilleOfModelThatHasRun(const BlockPlace& place);

}  // namespace stallwatch::shim
