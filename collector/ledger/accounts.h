// The accounts to which a job's time is charged. docs/ledger.md says what each holds.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace stallwatch {

enum class Account : uint8_t {
  kMath,
  kOverhead,
  kPython,
  kSleep,
  kIo,
  kLock,
  kGil,
  kGc,
  kCore,
  kData,
  kCopy,
  kPeer,
  kLink,
  kCompile,
  kUnknown,
};

inline constexpr size_t kAccountCount = static_cast<size_t>(Account::kUnknown) + 1;

// Users' scripts read these names in the JSON report.
inline std::string_view AccountName(Account account) {
  constexpr std::string_view kNames[kAccountCount] = {"math", "overhead", "python", "sleep",   "io",
                                                      "lock", "gil",      "gc",     "core",    "data",
                                                      "copy", "peer",     "link",   "compile", "unknown"};
  return kNames[static_cast<size_t>(account)];
}

// Returns text such as "waiting for the GIL".
inline std::string_view DescribeAccount(Account account) {
  constexpr std::string_view kTexts[kAccountCount] = {"tensor math",
                                                      "dispatching tiny operators",
                                                      "work outside PyTorch",
                                                      "sleeping",
                                                      "waiting for files, pipes or the network",
                                                      "waiting for a lock, a queue or a thread",
                                                      "waiting for the GIL",
                                                      "collecting garbage",
                                                      "waiting for a free core",
                                                      "waiting for batches",
                                                      "copying between the host and the GPU",
                                                      "waiting for other ranks",
                                                      "communication",
                                                      "compiling",
                                                      "time that was not seen"};
  return kTexts[static_cast<size_t>(account)];
}

// Returns whether the account holds work of the host's that is no tensor math.
inline bool IsComputing(Account account) {
  return account == Account::kPython || account == Account::kOverhead;
}

class AccountTimes {
 public:
  uint64_t& operator[](Account account) { return ns_[static_cast<size_t>(account)]; }
  uint64_t operator[](Account account) const { return ns_[static_cast<size_t>(account)]; }

  // Returns the accounts with the most time first.
  std::array<Account, kAccountCount> Ranked() const;

 private:
  std::array<uint64_t, kAccountCount> ns_{};
};

}  // namespace stallwatch
