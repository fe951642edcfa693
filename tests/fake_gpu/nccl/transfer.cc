#include "nccl/transfer.h"

#include <algorithm>
#include <cstring>

namespace fake_gpu {
namespace {

using Kind = Transfer::Kind;

constexpr Nanos kLinkLatency = 10 * kMicrosecond;

struct TypeInfo {
  const char* name;
  size_t width;
};

TypeInfo Describe(ncclDataType_t type) {
  constexpr TypeInfo kTypes[] = {{"i8", 1},  {"u8", 1},  {"i32", 4}, {"u32", 4}, {"i64", 8},
                                 {"u64", 8}, {"f16", 2}, {"f32", 4}, {"f64", 8}, {"bf16", 2}};
  return static_cast<size_t>(type) < std::size(kTypes) ? kTypes[type] : TypeInfo{"f8", 1};
}

bool Reduces(Kind kind) {
  return kind == Kind::kAllReduce || kind == Kind::kReduce || kind == Kind::kReduceScatter;
}

// Returns whether the input holds one part for each rank.
bool Scatters(Kind kind) {
  return kind == Kind::kReduceScatter || kind == Kind::kScatter || kind == Kind::kAllToAll;
}

// The time follows from a ring's traffic on each link, which is what NCCL's tests call bus bandwidth.
Nanos Cost(const Transfer& transfer) {
  const double ranks = transfer.comm->size;
  double parts = ranks - 1;
  if (transfer.kind == Kind::kAllReduce) parts = 2 * (ranks - 1) / ranks;
  if (transfer.kind == Kind::kReduce || transfer.kind == Kind::kBroadcast || transfer.PointToPoint())
    parts = 1;
  return kLinkLatency + parts * transfer.Bytes() / GetSettings().link_bytes_per_ns;
}

Channel& ChannelOf(const Transfer& transfer) {
  if (transfer.kind == Kind::kSend) return transfer.comm->sends[transfer.root];
  if (transfer.kind == Kind::kReceive) return transfer.comm->receives[transfer.root];
  return transfer.comm->collectives;
}

size_t InputBytes(const Transfer& transfer) {
  return transfer.Bytes() * (Scatters(transfer.kind) ? transfer.comm->size : 1);
}

std::span<const char> Contribution(const Transfer& transfer) {
  const bool only_root = transfer.kind == Kind::kBroadcast || transfer.kind == Kind::kScatter;
  const bool gives = transfer.kind != Kind::kReceive && (!only_root || transfer.root == transfer.comm->rank);
  return {static_cast<const char*>(transfer.input),
          gives && InputBytes(transfer) <= kDataLimit ? InputBytes(transfer) : 0};
}

template <typename T>
void ReduceAs(const Transfer& transfer, const Exchange& exchange, size_t offset) {
  auto* output = static_cast<T*>(transfer.output);
  for (int rank = 1; rank < transfer.comm->size; ++rank) {
    const auto* input = reinterpret_cast<const T*>(exchange.DataOf(rank) + offset);
    std::transform(output, output + transfer.count, input, output,
                   [reduction = transfer.reduction](T a, T b) -> T {
                     if (reduction == ncclMax) return std::max(a, b);
                     if (reduction == ncclMin) return std::min(a, b);
                     return reduction == ncclProd ? a * b : a + b;
                   });
  }
  if (transfer.reduction != ncclAvg) return;
  std::for_each(output, output + transfer.count, [&](T& sum) { sum /= static_cast<T>(transfer.comm->size); });
}

// Formats that the host lacks get rank 0's values.
void Reduce(const Transfer& transfer, const Exchange& exchange, size_t offset) {
  std::memcpy(transfer.output, exchange.DataOf(0) + offset, transfer.Bytes());
  if (transfer.type == ncclInt8) ReduceAs<int8_t>(transfer, exchange, offset);
  if (transfer.type == ncclUint8) ReduceAs<uint8_t>(transfer, exchange, offset);
  if (transfer.type == ncclInt32) ReduceAs<int32_t>(transfer, exchange, offset);
  if (transfer.type == ncclInt64) ReduceAs<int64_t>(transfer, exchange, offset);
  if (transfer.type == ncclFloat32) ReduceAs<float>(transfer, exchange, offset);
  if (transfer.type == ncclFloat64) ReduceAs<double>(transfer, exchange, offset);
}

void Deliver(const Transfer& transfer, const Exchange& exchange) {
  const Kind kind = transfer.kind;
  const size_t bytes = transfer.Bytes();
  const bool only_root = kind == Kind::kReduce || kind == Kind::kGather;
  if (bytes == 0 || InputBytes(transfer) > kDataLimit || kind == Kind::kSend) return;
  if (only_root && transfer.root != transfer.comm->rank) return;

  auto* output = static_cast<char*>(transfer.output);
  const size_t offset = Scatters(kind) ? bytes * transfer.comm->rank : 0;
  if (Reduces(kind)) {
    Reduce(transfer, exchange, offset);
  } else if (kind == Kind::kAllGather || kind == Kind::kGather || kind == Kind::kAllToAll) {
    for (int rank = 0; rank < transfer.comm->size; ++rank) {
      std::memcpy(output + rank * bytes, exchange.DataOf(rank) + offset, bytes);
    }
  } else {
    std::memcpy(output, exchange.DataOf(kind == Kind::kReceive ? 0 : transfer.root) + offset, bytes);
  }
}

}  // namespace

size_t Transfer::Bytes() const { return count * Describe(type).width; }

std::string Transfer::KernelName() const {
  const std::string sum = std::string("_Sum_") + Describe(type).name + "_RING_LL";
  std::string name = "SendRecv";
  if (kind == Kind::kAllReduce) name = "AllReduce" + sum;
  if (kind == Kind::kReduce) name = "Reduce" + sum;
  if (kind == Kind::kReduceScatter) name = "ReduceScatter" + sum;
  if (kind == Kind::kBroadcast) name = "Broadcast_RING_LL";
  if (kind == Kind::kAllGather) name = "AllGather_RING_LL";
  name = "ncclDevKernel_" + name;
  return "_Z" + std::to_string(name.size()) + name + "24ncclDevKernelArgsStorageILm4096EE";
}

Completion Transfer::Join() const {
  Channel& channel = ChannelOf(*this);
  const uint64_t signature = PointToPoint() ? Bytes() : Bytes() << 16 | root << 4 | static_cast<int>(kind);
  return [transfer = *this, exchange = Exchange(channel, signature, Cost(*this)), end = kUnknown](
             Nanos start, bool hung) mutable {
    if (end != kUnknown) return end;
    if (transfer.comm->aborted) {
      end = Now();
      return end;
    }
    const Nanos all_done = exchange.Poll(start, Contribution(transfer));
    if (all_done == kUnknown || hung) return kUnknown;
    Deliver(transfer, exchange);
    exchange.Finish();
    end = all_done;
    return end;
  };
}

}  // namespace fake_gpu
