// Remembers which code made which autograd nodes in a profile, in memory of a fixed size.
//
// Each thread numbers its nodes as it makes them, so a list of the numbers at which the code changed is
// enough.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

namespace stallwatch::shim {

struct CodePlace {
  bool operator==(const CodePlace&) const = default;

  uint64_t stack;
  uint32_t module;  // as module_tree.h numbers them
};

class NodeOrigins {
 public:
  // The nodes from `sequence_number` on come from `place`.
  void Add(uint64_t sequence_number, const CodePlace& place) {
    if (count_ > 0 && origins_[count_ - 1].sequence_number == sequence_number)
      --count_;  // The last operator made no node.
    if (count_ > 0 && origins_[count_ - 1].place == place) return;
    // The last entry is kept to say that later nodes have no known origin.
    if (count_ + 1 < std::size(origins_)) {
      origins_[count_++] = {sequence_number, place};
    } else if (count_ < std::size(origins_)) {
      origins_[count_++] = {sequence_number, {}};
    }
  }

  CodePlace Find(uint64_t sequence_number) const {
    const std::span origins(origins_, count_);
    const auto after = std::ranges::upper_bound(origins, sequence_number, {}, &Origin::sequence_number);
    return after == origins.begin() ? CodePlace() : (after - 1)->place;
  }

  void Clear() { count_ = 0; }

 private:
  struct Origin {
    uint64_t sequence_number;
    CodePlace place;
  };

  size_t count_;
  Origin origins_[1 << 17];
};

}  // namespace stallwatch::shim
