// Makes one stream of several hosts' records. Each host numbers its own processes, stacks, kernels and
// findings; here they get the job's numbers, and equal stacks and kernels get equal ones. Times stay on each
// host's clock.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "collector/base/stack_numbering.h"
#include "proto/records.pb.h"

namespace stallwatch {

class Renumbering {
 public:
  // Rewrites the next record of `host`, which is any number that tells the hosts apart. Returns false for a
  // record that the joined stream must not have: a second Run, or a definition that it has already.
  bool Rewrite(uint32_t host, pb::Record& record);

  // The job's numbers for the processes that `host` has named.
  std::vector<uint32_t> ProcessesOf(uint32_t host) const;

 private:
  using Numbers = absl::flat_hash_map<uint32_t, uint32_t>;

  struct Host {
    std::string name;
    Numbers processes;
    Numbers findings;
    Numbers kernels;
    std::vector<uint32_t> frames;
    std::vector<uint64_t> stacks = {0};
  };

  bool DefineStack(Host& host, pb::Stack& stack);
  bool DefineKernel(Host& host, pb::KernelName& kernel);
  static void RewriteReferences(const Host& host, pb::Record& record);

  absl::flat_hash_map<uint32_t, Host> hosts_;
  StackNumbering numbering_;
  absl::flat_hash_map<std::pair<std::string, std::string>, uint32_t> kernels_;
  uint32_t last_process_ = 0;
  uint32_t last_finding_ = 0;
  bool has_run_ = false;
};

}  // namespace stallwatch
