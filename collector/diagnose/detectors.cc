#include "collector/diagnose/detectors.h"

namespace stallwatch {
namespace {

using enum Detector::Pace;

constexpr Detector kDetectors[] = {
    {kUrgent, nullptr, DetectStuckStep},
    {kUrgent, nullptr, DetectRankMismatch},
    {kUrgent, nullptr, DetectDuplicateGpu},
    {kUrgent, nullptr, DetectSilentHost},
    {kUrgent, DetectProcessDied},
    {kUrgent, DetectNonfiniteLoss},
    {kUrgent, DetectNoUpdates},
    {kUrgent, DetectWrongArch},
    {kUrgent, DetectCudaError},
    {kDeliberate, DetectSlowBackward},
    {kDeliberate, DetectDataStarved},
    {kDeliberate, DetectSlowStep},
    {kDeliberate, DetectSlowdown},
    {kDeliberate, DetectCpuFallback},
    {kDeliberate, DetectLoopOverhead},
    {kDeliberate, DetectGcPause},
    {kDeliberate, DetectRecompile},
    {kDeliberate, DetectDebugMode},
    {kDeliberate, DetectCpuContention},
    {kDeliberate, DetectMemoryGrowth},
    {kDeliberate, DetectCpuOperator},
    {kDeliberate, DetectLaunchBound},
    {kDeliberate, DetectHostSync},
    {kDeliberate, DetectAllocatorThrash},
    {kDeliberate, DetectSlowDtype},
    {kDeliberate, DetectGpuThrottled},
    {kDeliberate, nullptr, DetectStraggler},
    {kDeliberate, nullptr, DetectCommBound},
    {kDeliberate, nullptr, DetectRedundantAllreduce},
};

}  // namespace

std::span<const Detector> Detectors() { return kDetectors; }

}  // namespace stallwatch
