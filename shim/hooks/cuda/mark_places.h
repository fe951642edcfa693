// Chooses the streams that get a mark at a boundary: one on each GPU that training has lately used.
#pragma once

#include <cuda.h>

#include <cstdint>
#include <optional>
#include <span>

#include "proto/wire.h"

namespace stallwatch::shim {

inline constexpr uint32_t kMaxMarkedDevices = 64;

struct MarkPlace {
  bool operator==(const MarkPlace&) const = default;

  uint32_t device = 0;
  CUcontext context = nullptr;
  CUstream stream = nullptr;
};

// Notes that a thread has chosen this device. Returns whether it is a new one, and not the first.
bool NoteChosenDevice(uint32_t device);

class MarkPlaces {
 public:
  // Returns no place at all if one of the GPUs cannot be marked now, since the others would tell only a part
  // of the truth.
  std::span<const MarkPlace> Choose(wire::Event event);

  bool has_trained() const { return has_trained_; }

 private:
  uint64_t RecentDevices();

  // A device stays in these two sets for a few steps after its last launch. A boundary at which it has no
  // work is what ties its clock to the host's most exactly.
  uint64_t newer_devices_ = 0;
  uint64_t older_devices_ = 0;
  int boundaries_in_newer_ = 0;
  bool has_begun_ = false;

  uint64_t devices_with_stream_ = 0;
  std::optional<CUstream> streams_[kMaxMarkedDevices];
  bool has_trained_ = false;

  MarkPlace places_[kMaxMarkedDevices];
};

}  // namespace stallwatch::shim
