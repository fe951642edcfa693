// Wrappers for NCCL. A call's return means that it is enqueued, not that it is complete.
#include <nccl.h>

#include "shim/core/real_symbol.h"
#include "shim/cuda/call.h"

namespace stallwatch::shim {
namespace {

constexpr CallEffect kCollective{.counter = wire::kCollectives, .wait = wire::WaitKind::kNccl};
constexpr CallEffect kMayBlock{.wait = wire::WaitKind::kNccl};

// NCCL calls its own exports: ncclBcast is an ncclBroadcast.
STALLWATCH_THREAD_LOCAL bool inside_nccl = false;

template <typename Call>
ncclResult_t WatchOutermost(const char* name, const CallEffect& effect, Call call) {
  if (inside_nccl) return call();
  inside_nccl = true;
  const ncclResult_t result = WatchCall(Library::kNccl, name, effect, call);
  inside_nccl = false;
  return result;
}

}  // namespace

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are parameter lists.
#define STALLWATCH_NCCL(effect, name, parameters, arguments)                   \
  extern "C" STALLWATCH_EXPORT ncclResult_t name parameters {                  \
    static constinit RealFunction<ncclResult_t parameters> real(#name);        \
    auto* const function = real.Get();                                         \
    if (function == nullptr) return ncclSystemError;                           \
    return WatchOutermost(#name, effect, [&] { return function arguments; }); \
  }
// NOLINTEND(bugprone-macro-parentheses)

// clang-format off
STALLWATCH_NCCL(kCollective, ncclAllReduce,
    (const void* i, void* o, size_t n, ncclDataType_t t, ncclRedOp_t p, ncclComm_t c, cudaStream_t s),
    (i, o, n, t, p, c, s))
STALLWATCH_NCCL(kCollective, ncclReduceScatter,
    (const void* i, void* o, size_t n, ncclDataType_t t, ncclRedOp_t p, ncclComm_t c, cudaStream_t s),
    (i, o, n, t, p, c, s))
STALLWATCH_NCCL(kCollective, ncclReduce,
    (const void* i, void* o, size_t n, ncclDataType_t t, ncclRedOp_t p, int r, ncclComm_t c, cudaStream_t s),
    (i, o, n, t, p, r, c, s))
STALLWATCH_NCCL(kCollective, ncclAllGather,
    (const void* i, void* o, size_t n, ncclDataType_t t, ncclComm_t c, cudaStream_t s), (i, o, n, t, c, s))
STALLWATCH_NCCL(kCollective, ncclAlltoAll,
    (const void* i, void* o, size_t n, ncclDataType_t t, ncclComm_t c, cudaStream_t s), (i, o, n, t, c, s))
STALLWATCH_NCCL(kCollective, ncclBroadcast,
    (const void* i, void* o, size_t n, ncclDataType_t t, int r, ncclComm_t c, cudaStream_t s), (i, o, n, t, r, c, s))
STALLWATCH_NCCL(kCollective, ncclBcast,
    (void* b, size_t n, ncclDataType_t t, int r, ncclComm_t c, cudaStream_t s), (b, n, t, r, c, s))
STALLWATCH_NCCL(kCollective, ncclSend,
    (const void* b, size_t n, ncclDataType_t t, int r, ncclComm_t c, cudaStream_t s), (b, n, t, r, c, s))
STALLWATCH_NCCL(kCollective, ncclRecv,
    (void* b, size_t n, ncclDataType_t t, int r, ncclComm_t c, cudaStream_t s), (b, n, t, r, c, s))

STALLWATCH_NCCL(kMayBlock, ncclGroupEnd, (), ())
STALLWATCH_NCCL(kMayBlock, ncclCommInitRank, (ncclComm_t* c, int n, ncclUniqueId u, int r), (c, n, u, r))
STALLWATCH_NCCL(kMayBlock, ncclCommInitRankConfig,
    (ncclComm_t* c, int n, ncclUniqueId u, int r, ncclConfig_t* g), (c, n, u, r, g))
STALLWATCH_NCCL(kMayBlock, ncclCommSplit,
    (ncclComm_t c, int o, int k, ncclComm_t* n, ncclConfig_t* g), (c, o, k, n, g))
// clang-format on

}  // namespace stallwatch::shim
