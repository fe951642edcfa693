// What the kernel says about processes and the machine.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "collector/base/file.h"
#include "proto/records.pb.h"

namespace stallwatch {

struct ProcStat {
  pb::ThreadState ThreadState() const;
  bool IsDead() const { return state == 'Z' || state == 'X'; }

  char state = 'R';
  int parent = 0;
  int threads = 0;
  uint64_t cpu_ns = 0;
  uint64_t reaped_children_cpu_ns = 0;
  uint64_t major_faults = 0;
  int exit_status = 0;  // as from waitpid
  bool is_exiting = false;
};

// Held open, so that it is cheap to read often and cannot come to mean another process.
class StatFile {
 public:
  StatFile() = default;
  explicit StatFile(int pid);
  StatFile(int pid, int tid);

  // Nothing once the process or thread is gone.
  std::optional<ProcStat> Read() const;

 private:
  Descriptor file_;
};

// Bytes moved by read and write calls, and fetched from storage by page faults.
uint64_t IoBytes(int pid);

// Without those in `except`, and theirs.
std::vector<int> Descendants(int pid, std::span<const int> except);

// As the process was started with it; empty if unset.
std::string EnvironmentVariable(int pid, std::string_view name);

// Whether the process has the pipe or socket open that is our `descriptor`. Also true if that cannot be seen.
bool MayShare(int pid, int descriptor);

std::vector<uint64_t> SocketInodes(int pid);

bool IsOpenForWriting(int pid, int descriptor);

// The path or kind of what a descriptor refers to; empty if unknown.
std::string DescribeDescriptor(int pid, int descriptor);

bool HasNvidiaHardware();

}  // namespace stallwatch
