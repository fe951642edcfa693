#include "shim/hooks/cuda/mark_places.h"

#include <bit>
#include <utility>

#include "shim/hooks/cuda/driver.h"
#include "shim/hooks/cuda/launch_table.h"

namespace stallwatch::shim {
namespace {

// A step has three or four boundaries that follow a launch, so this is a few steps' worth.
constexpr int kBoundariesToKeepDevice = 16;

// Code with a runtime of its own begins a capture without passing a wrapper, so the driver is asked.
bool MayBeCapturing(const MarkPlace& place) {
  const InContext in_context(place.context);
  CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
  return driver.is_capturing(place.stream, &capture) != CUDA_SUCCESS ||
         capture != CU_STREAM_CAPTURE_STATUS_NONE;
}

}  // namespace

uint64_t MarkPlaces::RecentDevices() {
  const uint64_t launched_on = training_devices.exchange(0, std::memory_order_relaxed);
  if (launched_on != 0 && ++boundaries_in_newer_ > kBoundariesToKeepDevice) {
    older_devices_ = std::exchange(newer_devices_, 0);
    boundaries_in_newer_ = 0;
  }
  newer_devices_ |= launched_on;
  return newer_devices_ | older_devices_;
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
