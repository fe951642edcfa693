// Times the calls by which PyTorch's allocators report their blocks, for block_cost.py. No memory is behind
// the addresses.
#include <chrono>
#include <cstdint>
#include <thread>

namespace {

struct Device {
  int8_t type;
  int8_t index;
};

using ReportGpuBlock = void(void* address, int64_t bytes, size_t allocated, size_t reserved, Device device);
using ReportHostNew = void(void* reporter, void* address, size_t bytes);
using ReportHostDelete = void(void* reporter, void* address);

// A large model has about this many blocks alive.
constexpr uint64_t kLiveBlocks = 2000;
constexpr int kRounds = 10;

// Returns the nanoseconds that one block's allocation and free take together.
template <typename Report>
double TimeBlocks(int64_t bytes, bool on_own_thread, Report report) {
  double nanoseconds = 0;
  const auto measure = [&] {
    const auto begin = std::chrono::steady_clock::now();
    for (int pass = 0; pass < 2 * kRounds; ++pass) {
      for (uint64_t block = 1; block <= kLiveBlocks; ++block)
        report(reinterpret_cast<void*>(block * bytes), pass % 2 == 0 ? bytes : -bytes);
    }
    nanoseconds = std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - begin).count();
  };
  // A thread of its own has no Python frames, as the one that runs a GPU's backward pass has none.
  if (on_own_thread) {
    std::thread(measure).join();
  } else {
    measure();
  }
  return nanoseconds / (kRounds * kLiveBlocks);
}

}  // namespace

extern "C" double TimeGpuBlocks(int64_t bytes, bool on_own_thread, ReportGpuBlock* report) {
  return TimeBlocks(bytes, on_own_thread,
                    [&](void* address, int64_t change) { report(address, change, 0, 1, Device{1, 0}); });
}

extern "C" double TimeHostBlocks(int64_t bytes, bool on_own_thread, ReportHostNew* report_new,
                                 ReportHostDelete* report_delete, void* reporter) {
  return TimeBlocks(bytes, on_own_thread, [&](void* address, int64_t change) {
    if (change > 0) return report_new(reporter, address, change);
    report_delete(reporter, address);
  });
}
