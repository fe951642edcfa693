// Each detector is a function from the timeline to findings, in a file of its own. None knows another.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "collector/diagnose/finding.h"
#include "collector/timeline/rank_view.h"

namespace stallwatch {

using RankDetector = std::optional<Finding>(const RankView&);
using JobDetector = std::vector<Finding>(const Timeline&);

RankDetector DetectSlowBackward, DetectDataStarved, DetectSlowStep, DetectSlowdown, DetectCpuFallback;
RankDetector DetectLoopOverhead, DetectGcPause, DetectRecompile, DetectDebugMode, DetectCpuContention;
RankDetector DetectMemoryGrowth, DetectNonfiniteLoss, DetectNoUpdates, DetectProcessDied;
RankDetector DetectCpuOperator, DetectLaunchBound, DetectHostSync, DetectAllocatorThrash, DetectSlowDtype;
RankDetector DetectGpuThrottled, DetectWrongArch, DetectCudaError;
JobDetector DetectStuckStep, DetectRankMismatch, DetectDuplicateGpu, DetectSilentHost;
JobDetector DetectStraggler, DetectCommBound, DetectRedundantAllreduce;

struct Detector {
  enum Pace {
    kUrgent,     // runs at every checkup, and is believed at once
    kDeliberate  // runs less often as the job ages, and must say the same twice, by when any cause has shown
  };

  Pace pace;
  RankDetector* of_rank = nullptr;
  JobDetector* of_job = nullptr;
};

std::span<const Detector> Detectors();

// Whether slow-backward needs to know which autograd nodes take the time.
bool SuspectsBackward(const RankView& view);

}  // namespace stallwatch
