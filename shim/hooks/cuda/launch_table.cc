#include "shim/hooks/cuda/launch_table.h"

#include <cstdio>

#include "shim/events/gpu_records.h"
#include "shim/hooks/cuda/callbacks.h"
#include "shim/hooks/cuda/gpu_marks.h"
#include "shim/hooks/cuda/kernel_names.h"

namespace stallwatch::shim {
namespace {

// Gives the calling thread a row for `what`, unless its table is full.
void AddRow(RowIndex::Entry& entry, Launchable what) {
  std::atomic<uint32_t>& last_row = shared_process->cuda.launches[this_thread.index].last_row;
  const uint32_t row = last_row.load(std::memory_order_relaxed) + 1;
  const Recording recording;
  if (!recording || row >= LaunchTable::kRows) return;
  const uint32_t id = LaunchTable::KernelId(this_thread.index, row);
  if (what.library_function != nullptr) {
    DefineLibraryCall(recording, id, reinterpret_cast<const char*>(what.key), what.library_function);
  } else if (what.key == 0 || what.key > Launchable::kMaxGraphs) {
    DefineKernel(recording, id, reinterpret_cast<const void*>(what.key));
  } else {
    char name[32];
    std::snprintf(name, sizeof(name), what.key > 1 ? "CUDA graph %zu" : "CUDA graph", what.key - 1);
    WriteKernelName(recording.Write(), id, name, "");
  }
  entry = {what.key, row};
  last_row.store(row, std::memory_order_relaxed);
  AllowGpuMarks();
  at_new_kernel();
}

}  // namespace

std::optional<PreparedLaunch> PrepareLaunch(Launchable what) {
  if (!ClaimSlot() || IsCapturing()) return std::nullopt;
  const wire::WaitKind outer_wait = this_thread.shared->wait.load(std::memory_order_relaxed);
  // A launch from within a library's function is counted already, as that function.
  if (outer_wait == wire::WaitKind::kLaunch) return std::nullopt;
  RowIndex::Entry& entry = row_indexes[this_thread.index].Find(what.key);
  const bool had_row = entry.row != 0;
  if (!had_row) AddRow(entry, what);
  NoteLauncher();
  return PreparedLaunch{entry.row, outer_wait, !had_row && entry.row != 0};
}

uint32_t KernelIdOf(Launchable what) {
  RowIndex::Entry& entry = row_indexes[this_thread.index].Find(what.key);
  if (entry.row == 0) AddRow(entry, what);
  return LaunchTable::KernelId(this_thread.index, entry.row);
}

}  // namespace stallwatch::shim
