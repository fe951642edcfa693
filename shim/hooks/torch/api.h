// The parts of libtorch that the shim calls, by mangled names that have held since PyTorch 1.13.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

namespace stallwatch::shim {

struct RecordFunction;

// The members of a RecordFunction that have no exported accessor lie within this many words of its start.
inline constexpr size_t kWordsOfRecordFunction = 36;

inline uint64_t WordOf(const RecordFunction& function, size_t index) {
  uint64_t word = 0;
  std::memcpy(&word, reinterpret_cast<const char*>(&function) + index * sizeof(word), sizeof(word));
  return word;
}

// Stands in for the std::unique_ptr that a start callback returns. The destructor makes the ABI the same.
struct NoContext {
  ~NoContext() { pointer = nullptr; }
  void* pointer = nullptr;
};

enum class RecordScope { kOperator = 0, kAutogradNode = 1, kUser = 7 };

// Mirrors at::RecordFunctionCallback.
struct RecordFunctionCallback {
  NoContext (*start)(const RecordFunction&) = nullptr;
  void (*end)(const RecordFunction&, void*) = nullptr;
  double sampling_probability = 1;
  bool scopes[10] = {};
  bool needs_inputs = false;
  bool needs_outputs = false;
  bool needs_ids = false;
};
static_assert(sizeof(RecordFunctionCallback) == 40);

struct TorchApi {
  bool has_callbacks = false;  // The next three exist, and have passed their self-test.
  uint64_t (*add_thread_local_callback)(RecordFunctionCallback) = nullptr;
  void (*remove_callback)(uint64_t) = nullptr;
  const char* (*name)(const RecordFunction*) = nullptr;
  uint64_t (*next_sequence_number)() = nullptr;  // Gives the number of this thread's next autograd node.
  bool (*grad_enabled)() = nullptr;
  int (*uncaught_exceptions)() = nullptr;         // This is of PyTorch's C++ library, and may stay null.
  int64_t (*dispatch_modes)() = nullptr;          // This may stay null.
  const void* (*current_graph_task)() = nullptr;  // This may stay null, and gives null outside the engine.
};

extern constinit TorchApi torch;

// Fills `torch`. What is missing becomes a missing hook, and gets a stand-in where the shim calls it.
void LoadTorchApi();

// Whether the autograd engine is running this thread: for a hook, or for a re-entrant checkpoint. What
// happens there belongs to the backward pass that another call began.
bool IsInsideBackwardPass();

// A RecordFunction callback on the calling thread alone. A global callback loses scopes when it is removed
// and added again.
class ThreadCallback {
 public:
  void Add(RecordScope scope, NoContext (*start)(const RecordFunction&),
           void (*end)(const RecordFunction&, void*), bool needs_inputs = false);
  void Remove();
  bool added() const { return handle_ != 0; }

 private:
  uint64_t handle_ = 0;
};

}  // namespace stallwatch::shim
