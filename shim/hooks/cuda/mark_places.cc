#include "shim/hooks/cuda/mark_places.h"

#include <atomic>
#include <bit>
#include <utility>

#include "shim/hooks/cuda/driver.h"
#include "shim/hooks/cuda/launch_table.h"

namespace stallwatch::shim {
namespace {

// A step has three or four boundaries that follow a launch, so this is a few steps' worth.
constexpr int kBoundariesToKeepDevice = 16;

constinit std::atomic<uint64_t> chosen_devices{0};

uint64_t ChosenDevicesInUse() {
  const uint64_t chosen = chosen_devices.load(std::memory_order_relaxed);
  uint64_t in_use = 0;
  for (uint32_t device = 0; device < kMaxMarkedDevices; ++device) {
    if ((chosen & DeviceBit(device)) != 0 && IsInUse(device)) in_use |= DeviceBit(device);
  }
  return in_use;
}

// Code with a runtime of its own begins a capture without passing a wrapper, so the driver is asked.
bool MayBeCapturing(const MarkPlace& place) {
  const InContext in_context(place.context);
  CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
  return driver.is_capturing(place.stream, &capture) != CUDA_SUCCESS ||
         capture != CU_STREAM_CAPTURE_STATUS_NONE;
}

}  // namespace

bool NoteChosenDevice(uint32_t device) {
  uint64_t chosen = chosen_devices.load(std::memory_order_relaxed);
  if ((chosen & DeviceBit(device)) != 0) return false;
  chosen = chosen_devices.fetch_or(DeviceBit(device), std::memory_order_relaxed) | DeviceBit(device);
  return std::popcount(chosen) > 1;
}

uint64_t MarkPlaces::RecentDevices() {
  const uint64_t launched_on = training_devices.exchange(0, std::memory_order_relaxed);
  if (launched_on != 0 && ++boundaries_in_newer_ > kBoundariesToKeepDevice) {
    older_devices_ = std::exchange(newer_devices_, 0);
    boundaries_in_newer_ = 0;
  }
  newer_devices_ |= launched_on;
  if (has_begun_) return newer_devices_ | older_devices_;
  // The GPUs may never be idle again, so the first boundary ties the clocks of all that may get work.
  has_begun_ = true;
  return newer_devices_ | ChosenDevicesInUse();
}

std::span<const MarkPlace> MarkPlaces::Choose(wire::Event event) {
  using enum wire::Event;
  const bool trains = event == kBackwardBegin || event == kOptimizerBegin || event == kStepReplay;
  const bool calls_model = event == kForward || event == kForwardNoGrad || event == kCompiledBegin;
  // Marks stay on the stream that the model runs on, also at boundaries that a prefetcher passes on another.
  if (trains || (calls_model && !has_trained_)) devices_with_stream_ = 0;
  has_trained_ |= trains;

  size_t count = 0;
  for (uint64_t devices = RecentDevices(); devices != 0; devices &= devices - 1) {
    const uint32_t device = std::countr_zero(devices);
    if (!IsInUse(device)) return {};
    std::optional<CUstream>& stream = streams_[device];
    if ((devices_with_stream_ & DeviceBit(device)) == 0) stream = CurrentTorchStream(device);
    devices_with_stream_ |= DeviceBit(device);
    CUcontext context = ContextOf(device);
    if (!stream || context == nullptr) return {};
    places_[count] = {device, context, *stream};
    if (MayBeCapturing(places_[count])) return {};
    ++count;
  }
  return {places_, count};
}

}  // namespace stallwatch::shim
