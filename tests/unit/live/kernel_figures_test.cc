// A kernel such as gVisor's lacks some of the files in /proc, and some of the lines in others.
#include "collector/live/observe/resources.h"
#include "tests/unit/catch.h"
#include "tests/unit/scratch.h"

namespace stallwatch {
namespace {

TEST_CASE("each figure that the kernel lacks is named") {
  const Scratch proc;
  std::filesystem::create_directory(proc / "self");
  WriteBytes(proc / "self/schedstat", "");
  WriteBytes(proc / "vmstat", "oom_kill 0\n");
  CHECK(DescribeMissingKernelFigures(proc.path()) ==
        "this kernel does not show waits for a core (so there is no `cpu-contention`), nor the memory of "
        "loader workers");

  WriteBytes(proc / "self/schedstat", "1 2 3\n");
  WriteBytes(proc / "self/smaps_rollup", "Pss: 4 kB\n");
  CHECK(DescribeMissingKernelFigures(proc.path()).empty());
}

TEST_CASE("a process's memory is not zero where the kernel gives only the total") {
  const Scratch proc;
  std::filesystem::create_directory(proc / "7");
  const auto [status, kib] = GENERATE(table<std::string, uint64_t>(
      {{"VmRSS:\t900 kB\n", 900}, {"VmRSS:\t900 kB\nRssAnon:\t500 kB\nRssShmem:\t20 kB\n", 520}}));
  WriteBytes(proc / "7/status", status);
  const ProcessMemoryUse use = ReadMemoryUse(7, proc.path());
  CHECK(use.own_bytes == kib * 1024);
  CHECK(use.swap_bytes == 0);
}

}  // namespace
}  // namespace stallwatch
