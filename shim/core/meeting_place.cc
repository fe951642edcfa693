#include "shim/core/meeting_place.h"

#include <fcntl.h>
#include <unistd.h>

#include <cinttypes>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <initializer_list>
#include <string_view>

#include "proto/shared_memory.h"
#include "proto/shared_memory_version.h"

namespace stallwatch::shim {
namespace {

template <typename... Arguments>
Address Named(const char* format, Arguments... arguments) {
  Address address;
  char* name = address.storage.sun_path + 1;
  const size_t room = sizeof(address.storage.sun_path) - 1;
  const int prefix = std::snprintf(name, room, "stallwatch-%u-%u-%" PRIu64 "-", kSharedMemoryVersion,
                                   geteuid(), OwnPidNamespace());
  std::snprintf(name + prefix, room - prefix, format, arguments...);
  address.size = offsetof(sockaddr_un, sun_path) + 1 + std::strlen(name);
  return address;
}

std::string_view Variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

bool IsSet(const char* name) { return !Variable(name).empty(); }

uint64_t Hash(std::initializer_list<std::string_view> parts) {
  constexpr uint64_t kPrime = 1099511628211;
  uint64_t hash = 1;
  for (const std::string_view part : parts) {
    for (const char letter : part) hash = (hash ^ static_cast<unsigned char>(letter)) * kPrime;
    hash = (hash ^ part.size()) * kPrime;
  }
  return hash;
}

}  // namespace

// The start time is in the name, so that a reused pid cannot lead to another job.
Ancestor DescribeProcess(int pid) {
  char text[1024];
  std::snprintf(text, sizeof(text), "/proc/%d/stat", pid);
  const int file = open(text, O_RDONLY | O_CLOEXEC);
  const ssize_t size = file < 0 ? 0 : read(file, text, sizeof(text) - 1);
  if (file >= 0) close(file);
  text[size > 0 ? size : 0] = '\0';

  constexpr int kParentField = 4;
  constexpr int kStartTimeField = 22;
  int parent = 0;
  const char* field = std::strrchr(text, ')');
  for (int number = 3; field != nullptr && number <= kStartTimeField; ++number) {
    field = std::strchr(field + 1, ' ');
    if (field != nullptr && number == kParentField)
      parent = static_cast<int>(std::strtol(field, nullptr, 10));
  }
  return {parent, Named("%d-%llu", pid, field != nullptr ? std::strtoull(field, nullptr, 10) : 0)};
}

int32_t RankFromLauncher() {
  for (const char* name : {"RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "LOCAL_RANK", "SLURM_PROCID"}) {
    const char* value = std::getenv(name);
    char* end = nullptr;
    const int64_t rank = value != nullptr ? std::strtol(value, &end, 10) : kNoRank;
    if (rank >= 0 && rank <= INT32_MAX && end != value && *end == '\0') return static_cast<int32_t>(rank);
  }
  return kNoRank;
}

std::optional<uint64_t> JobKey(int parent_pid) {
  if (RankFromLauncher() == kNoRank || Variable("WORLD_SIZE") == "1") return std::nullopt;
  if (IsSet("MASTER_ADDR") && IsSet("MASTER_PORT")) {
    // A shell's profile or a job array may give every job the same address and port.
    return Hash({Variable("MASTER_ADDR"), Variable("MASTER_PORT"), Variable("WORLD_SIZE"),
                 Variable("SLURM_JOB_ID"), Variable("PMIX_NAMESPACE"), Variable("TORCHELASTIC_RUN_ID"),
                 Variable("STALLWATCH_JOB")});
  }
  if (IsSet("PMIX_NAMESPACE")) return Hash({Variable("PMIX_NAMESPACE")});
  if (IsSet("PMI_RANK")) return Hash({DescribeProcess(parent_pid).address.storage.sun_path + 1});
  // A step of one task is a shell, in which several jobs may run.
  if (IsSet("SLURM_JOB_ID") && IsSet("SLURM_STEP_ID") && IsSet("SLURM_STEP_NUM_TASKS") &&
      Variable("SLURM_STEP_NUM_TASKS") != "1")
    return Hash({Variable("SLURM_JOB_ID"), Variable("SLURM_STEP_ID")});
  return std::nullopt;
}

Address JobAddress(uint64_t key, int generation) { return Named("job-%" PRIx64 "-%d", key, generation); }

Address RankAddress(uint64_t key, int generation, int32_t rank) {
  return Named("job-%" PRIx64 "-%d-rank-%d", key, generation, rank);
}

}  // namespace stallwatch::shim
