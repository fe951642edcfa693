// What the kernel says about processes and the machine.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "collector/common/file.h"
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

std::vector<int> Descendants(int pid);

// By affinity and by the cgroup's quota.
double UsableCores(int pid);

// The path or kind of what a descriptor refers to; empty if unknown.
std::string DescribeDescriptor(int pid, int descriptor);

bool HasNvidiaHardware();

}  // namespace stallwatch
