// Chooses the streams that get a mark at a boundary: one on each GPU that training has lately used.
//
// Once the job goes backward, those are the GPUs of its backward passes. Where training needs the work of
// another GPU or thread, as of a teacher, one of them waits for it. Work that none of them waits for sets no
// pace, and a mark behind it could only hold the job up.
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
  // Has a bit for each device on which training has lately launched, whether or not it gets marks.
  uint64_t used_devices() const { return newer_.used | older_.used; }

 private:
  struct Devices {
    uint64_t used = 0;
    uint64_t in_backward = 0;
  };

  void FollowLaunches(wire::Event event);
  std::optional<MarkPlace> PlaceOn(uint32_t device);
  // Adds the untied GPUs that are idle to the first `count` places, and returns the new count.
  size_t AddIdlePlaces(size_t count);

  // A device stays in these two sets for a few steps after its last launch. A boundary at which it has no
  // work is what ties its clock to the host's most exactly.
  Devices newer_;
  Devices older_;
  int boundaries_in_newer_ = 0;
  int early_boundaries_ = 0;
  // These devices may get work, and have had no mark.
  uint64_t untied_devices_ = 0;

  uint64_t devices_with_stream_ = 0;
  std::optional<CUstream> streams_[kMaxMarkedDevices];
  bool has_trained_ = false;

  MarkPlace places_[kMaxMarkedDevices];
};

}  // namespace stallwatch::shim
