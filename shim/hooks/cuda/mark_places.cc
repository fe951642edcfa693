#include "shim/hooks/cuda/mark_places.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <utility>

#include "shim/hooks/cuda/driver.h"
#include "shim/hooks/cuda/launchers.h"

namespace stallwatch::shim {
namespace {

// A step has three or four boundaries that follow a launch, so this is a few steps' worth.
constexpr int kBoundariesToKeepDevice = 16;
constexpr int kBoundariesToTieClocks = 8;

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

bool IsIdle(const MarkPlace& place) {
  const InContext in_context(place.context);
  return driver.query_stream(place.stream) == CUDA_SUCCESS;
}

}  // namespace

bool NoteChosenDevice(uint32_t device) {
  uint64_t chosen = chosen_devices.load(std::memory_order_relaxed);
  if ((chosen & DeviceBit(device)) != 0) return false;
  chosen = chosen_devices.fetch_or(DeviceBit(device), std::memory_order_relaxed) | DeviceBit(device);
  return std::popcount(chosen) > 1;
}

void MarkPlaces::FollowLaunches(wire::Event event) {
  const uint64_t in_backward = launchers.training_devices[1].exchange(0, std::memory_order_relaxed);
  const uint64_t used = launchers.training_devices[0].exchange(0, std::memory_order_relaxed) | in_backward;
  if (early_boundaries_ == 0) untied_devices_ = ChosenDevicesInUse() | used;
  // Work from before the first step does not say which of several GPUs will train.
  if (early_boundaries_ == 0 && std::popcount(untied_devices_) > 1) return;

  newer_.used |= used;
  newer_.in_backward |= in_backward;
  if (used != 0) boundaries_in_newer_ = std::min(boundaries_in_newer_ + 1, kBoundariesToKeepDevice);
  // A step may have any number of boundaries, and must keep all its devices.
  const bool ends_step = event == wire::Event::kOptimizerEnd || event == wire::Event::kStepReplay;
  if (boundaries_in_newer_ == kBoundariesToKeepDevice && (ends_step || !has_trained_)) {
    older_ = std::exchange(newer_, {});
    boundaries_in_newer_ = 0;
  }
}

std::optional<MarkPlace> MarkPlaces::PlaceOn(uint32_t device) {
  if (!IsInUse(device)) return std::nullopt;
  std::optional<CUstream>& stream = streams_[device];
  if ((devices_with_stream_ & DeviceBit(device)) == 0) stream = CurrentTorchStream(device);
  devices_with_stream_ |= DeviceBit(device);
  CUcontext context = ContextOf(device);
  if (!stream || context == nullptr) return std::nullopt;
  const MarkPlace place{device, context, *stream};
  return MayBeCapturing(place) ? std::nullopt : std::optional(place);
}

// An idle GPU passes a mark at once, which tells the collector how its clock relates to the host's. The GPUs
// may never be idle again, so the first boundaries mark all that may get work. A busy one is left alone,
// since its work may be none of training's.
size_t MarkPlaces::AddIdlePlaces(size_t count) {
  for (uint64_t devices = untied_devices_; devices != 0; devices &= devices - 1) {
    const std::optional<MarkPlace> place = PlaceOn(std::countr_zero(devices));
    if (!place || !IsIdle(*place)) continue;
    places_[count++] = *place;
    untied_devices_ &= ~DeviceBit(place->device);
  }
  return count;
}

std::span<const MarkPlace> MarkPlaces::Choose(wire::Event event) {
  using enum wire::Event;
  const bool trains = event == kBackwardBegin || event == kOptimizerBegin || event == kStepReplay;
  const bool calls_model = event == kForward || event == kForwardNoGrad || event == kCompiledBegin;
  // Marks stay on the stream that the model runs on, also at boundaries that a prefetcher passes on another.
  if (trains || (calls_model && !has_trained_)) devices_with_stream_ = 0;
  has_trained_ |= trains;

  FollowLaunches(event);
  const bool is_early = early_boundaries_ < kBoundariesToTieClocks;
  if (is_early) ++early_boundaries_;
  const uint64_t in_backward = newer_.in_backward | older_.in_backward;
  const uint64_t wanted = in_backward != 0 ? in_backward : used_devices();
  untied_devices_ &= ~wanted;

  size_t count = 0;
  for (uint64_t devices = wanted; devices != 0; devices &= devices - 1) {
    const std::optional<MarkPlace> place = PlaceOn(std::countr_zero(devices));
    if (!place) return {};
    places_[count++] = *place;
  }
  if (is_early) count = AddIdlePlaces(count);
  return {places_, count};
}

}  // namespace stallwatch::shim
